// Error, the exception that the library throws for all bad input.
//
// See docs/guide/debugging.md for how to read one.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#pragma GCC visibility push(default)
namespace tapeflow {

/// The exception that the library throws. Its message names the op or file, the offending values and, where there is
/// one, the fix.
class Error : public std::runtime_error {
 public:
  /// Makes an error with a message. It records the call stack, from which `what` finds the line in your program.
  explicit Error(const std::string& message);
  explicit Error(const char* message);
  /// Makes an error with a new message and the location of `cause`. Use it to reword an error that you caught.
  Error(const std::string& message, const Error& cause);

  /// The message, followed by the layer and the source line where the error arose, if they are known. Lines need a
  /// program that was compiled with debug information. The first call reads that information.
  const char* what() const noexcept override;
  /// The message without the location.
  const char* message() const noexcept { return std::runtime_error::what(); }

 private:
  struct Location;
  std::shared_ptr<Location> location_;
};

}  // namespace tapeflow
#pragma GCC visibility pop
