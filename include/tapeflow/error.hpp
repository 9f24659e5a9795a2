// The exception that the library throws for all bad input.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#pragma GCC visibility push(default)
namespace tapeflow {

/// What the library throws. The message names the op or file, the offending values and, where there is one, the fix.
class Error : public std::runtime_error {
 public:
  /// From a message. It records the call stack, from which `what` finds the line in the user's program.
  explicit Error(const std::string& message);
  explicit Error(const char* message);
  /// Rewords an error that was caught, and keeps the location of `cause`.
  Error(const std::string& message, const Error& cause);

  /// The message, followed by the layer and the source line where the error arose, if they are known. The first call
  /// reads the program's debug information.
  const char* what() const noexcept override;
  /// The message alone.
  const char* message() const noexcept { return std::runtime_error::what(); }

 private:
  struct Location;
  std::shared_ptr<Location> location_;
};

}  // namespace tapeflow
#pragma GCC visibility pop
