// Throwing an error that depends on a tensor's values, in traced code too.
#pragma once

#include <string>

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// Gives `x`, and throws an Error unless all of the boolean `condition` is true. Each "{}" in `message` stands for the
/// next of the scalars in `values`. A graph makes the check whenever it computes the result or a gradient through it,
/// and `vmap` reports the first example that fails.
Tensor ensure(const Tensor& x, const Tensor& condition, const std::string& message, const Tensors& values = {});

}  // namespace tapeflow
#pragma GCC visibility pop
