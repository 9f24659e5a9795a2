// Capturing the call stack as raw addresses, which reads no files. source_lines.hpp turns them into source lines later,
// and only if they are needed.
#pragma once

#include <cstdint>
#include <vector>

namespace tapeflow {

/// An address within each call instruction, innermost first.
using CallStack = std::vector<uintptr_t>;

/// This thread's call stack. If `outermost_frame` is the frame address of a function on the stack, the callers of that
/// function are left out.
CallStack call_stack(const void* outermost_frame = nullptr);

/// Whether an address is that of a local variable of this thread.
bool is_on_this_stack(const void* address);

}  // namespace tapeflow
