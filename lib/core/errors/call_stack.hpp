// The calls that are in progress, as raw addresses. source_lines.hpp says what they mean.
#pragma once

#include <cstdint>
#include <vector>

namespace tapeflow {

/// An address within each call instruction, innermost first.
using CallStack = std::vector<uintptr_t>;

/// This thread's calls. Given the frame address of one of the callers, it leaves out those that led to that one.
CallStack call_stack(const void* outermost_frame = nullptr);

/// Whether an address is that of a local variable of this thread.
bool is_on_this_stack(const void* address);

}  // namespace tapeflow
