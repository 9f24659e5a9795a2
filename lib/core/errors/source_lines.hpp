// Finding the user's own code in a call stack.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lib/core/errors/call_stack.hpp"

namespace tapeflow {

/// The lines of the calls that the program made itself, as in "train.cpp:12", innermost first and each once.
std::vector<std::string> user_lines(const CallStack& calls);

/// What the program called, such as "operator=" or "~vector", when it destroyed the object whose destructor was
/// running. It is "" without debug information.
std::string call_that_destroyed(const CallStack& calls);

/// Whether `later` was taken inside the call of the class's constructor that was in progress at `earlier`, or inside a
/// repeat of that call. It takes debug information to see a constructor that was inlined.
bool is_in_same_constructor(std::string_view class_name, const CallStack& earlier, const CallStack& later);

}  // namespace tapeflow
