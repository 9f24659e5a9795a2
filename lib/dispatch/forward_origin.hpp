// The source location that a tape keeps for an op, so that an error in the op's gradient can name the forward line.
#pragma once

#include <atomic>

#include "lib/core/errors/origin.hpp"
#include "lib/dispatch/tracer.hpp"

namespace tapeflow {

/// How many guards of `check_numerics()` are open, on all threads.
inline constinit std::atomic<int> open_numerics_checks{0};

/// A cheap test of whether `forward_origin` may find anything. A plain eager op has no origin, because unwinding the
/// stack would cost more than the op does.
inline bool may_have_origin(const Tensor& output) {
  return impl(output).symbolic || OriginScope::running_node() != nullptr ||
         open_numerics_checks.load(std::memory_order_relaxed) > 0;
}

/// The origin of the op that has just given `output`, or null.
OriginPointer forward_origin(const Tensor& output);

}  // namespace tapeflow
