// Asserting a condition on a tensor's values, in traced code too.
#pragma once

#include <string>

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// Returns `x`, and throws an Error unless every element of the boolean `condition` is true. Each "{}" in `message` is
/// replaced by the next of the scalars in `values`.
///
///     mass = tf::ensure(mass, mass > 0, "the mass is {}", {mass});
///
/// Use the result: a traced function or a Graph makes the check only when it computes the result, or a gradient through
/// it. Under `vmap` the error is that of the first example that fails.
Tensor ensure(const Tensor& x, const Tensor& condition, const std::string& message, const Tensors& values = {});

}  // namespace tapeflow
#pragma GCC visibility pop
