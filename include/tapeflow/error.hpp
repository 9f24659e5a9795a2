// The exception that all bad input ends in.
#pragma once

#include <stdexcept>

#pragma GCC visibility push(default)
namespace tapeflow {

/// What the library throws. The message names the op or file, the offending values and, where there is one, the fix.
class Error : public std::runtime_error {
 public:
  /// From a message.
  using std::runtime_error::runtime_error;
};

}  // namespace tapeflow
#pragma GCC visibility pop
