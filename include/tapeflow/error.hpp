// The exception that all bad input ends in.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#pragma GCC visibility push(default)
namespace tapeflow {

/// What the library throws. The message names the op or file, the offending values and, where there is one, the fix.
class Error : public std::runtime_error {
 public:
  /// From a message. It notes the calls that led here.
  explicit Error(const std::string& message);
  explicit Error(const char* message);
  /// A new message for an error that was caught, with the location of that one.
  Error(const std::string& message, const Error& cause);

  /// The message, followed by the layer and the program's line. The first call reads the debug information.
  const char* what() const noexcept override;
  /// The message alone.
  const char* message() const noexcept { return std::runtime_error::what(); }

 private:
  struct Location;
  std::shared_ptr<Location> location_;
};

}  // namespace tapeflow
#pragma GCC visibility pop
