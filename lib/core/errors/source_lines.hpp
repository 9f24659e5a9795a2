// Answering questions about the user's code from a captured call stack. Frames of this library, the standard library
// and the system are told from the user's by the paths of their source files.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lib/core/errors/call_stack.hpp"

namespace tapeflow {

/// The user's lines in a call stack, as in "train.cpp:12", innermost first and without repeats.
std::vector<std::string> user_lines(const CallStack& calls);

/// Given a stack that was captured in a destructor, the name of the function that the user's code called to get there:
/// "clear" for `list.clear()`, or "~vector" when the list goes out of scope. It is "" without debug information.
std::string call_that_destroyed(const CallStack& calls);

/// Given a stack `earlier` that was captured while a constructor of the class was running, whether `later` was captured
/// in the same constructor with the same callers. That is the same call, or a repeat of it as in a loop. An inlined
/// constructor is found only with debug information.
bool is_in_same_constructor(std::string_view class_name, const CallStack& earlier, const CallStack& later);

}  // namespace tapeflow
