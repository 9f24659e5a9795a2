// What a tape keeps of where an op was made, so that an error in its gradient can name that line.
#pragma once

#include <atomic>

#include "lib/core/errors/origin.hpp"
#include "lib/dispatch/tracer.hpp"

namespace tapeflow {

/// How many guards of `check_numerics()` are open, on all threads.
inline constinit std::atomic<int> open_numerics_checks{0};

/// Whether `forward_origin` may find something. A plain eager op costs less than unwinding the stack, and gets none.
inline bool may_have_origin(const Tensor& output) {
  return impl(output).symbolic || OriginScope::running_node() != nullptr ||
         open_numerics_checks.load(std::memory_order_relaxed) > 0;
}

/// The origin of the op that has just given `output`, or null.
OriginPointer forward_origin(const Tensor& output);

}  // namespace tapeflow
