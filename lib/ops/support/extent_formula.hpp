// Arithmetic on extents that works whether or not a graph knows them. folding.hpp says how an extent is held.
#pragma once

#include <algorithm>
#include <string>

#include "tapeflow/comparison.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/ensure.hpp"
#include "tapeflow/math.hpp"

namespace tapeflow {

/// Runs `formula`, whose ops read only the tensors `extents`. If those are all concrete it runs eagerly, even in a
/// graph, so that shape rules can read the result.
template <class Formula>
Tensor compute_extent(const Tensors& extents, const Formula& formula) {
  if (std::ranges::any_of(extents, &Tensor::is_symbolic)) return formula();
  const ScopeGuard eagerly = init_scope();
  return formula();
}

/// `extent / divisor`, for a positive divisor. It throws if there is a remainder, at the latest when a graph runs.
/// `what` starts the message.
inline Tensor divide_extent(const Tensor& extent, int64_t divisor, const std::string& what) {
  return compute_extent({extent}, [&] {
    const std::string message = what + " must be a multiple of " + std::to_string(divisor) + ", but is {}";
    return floordiv(ensure(extent, floormod(extent, divisor) == 0, message, {extent}), divisor);
  });
}

}  // namespace tapeflow
