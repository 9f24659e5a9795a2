// Clipping gradients. Unconnected ones pass through, and sparse ones have their repeated rows summed first.
#pragma once

#include "tapeflow/autodiff/gradient.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The Euclidean norm of the elements of all the gradients together. It is float64 if any gradient is, and else
/// float32. Where the norm is zero, its own gradient is zero.
Tensor global_norm(const Gradients& gradients);

/// Scales all the gradients by one factor, so that their global norm is at most `clip_norm`. If the norm is not finite,
/// every result is NaN. An infinite `clip_norm` changes nothing.
Gradients clip_by_global_norm(const Gradients& gradients, double clip_norm);

/// The same for one tensor, or for each gradient by its own norm.
Tensor clip_by_norm(const Tensor& x, double clip_norm);
Gradients clip_by_norm(const Gradients& gradients, double clip_norm);

/// Brings every element into a range. Sparse gradients stay sparse if the range includes zero.
Gradients clip_by_value(const Gradients& gradients, double clip_value_min, double clip_value_max);

}  // namespace tapeflow
#pragma GCC visibility pop
