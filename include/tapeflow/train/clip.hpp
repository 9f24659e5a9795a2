// Clipping gradients by norm or by value.
//
// Unconnected gradients pass through unchanged, and sparse ones have their repeated rows summed first. To clip in
// `Optimizer::minimize` or `train::fit`, call these from the option `transform`.
#pragma once

#include "tapeflow/autodiff/gradient.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The Euclidean norm of the elements of all the gradients together, as a scalar. It is float64 if any gradient is, and
/// otherwise float32. Where the norm is zero, its own gradient is zero.
Tensor global_norm(const Gradients& gradients);

/// Scales all the gradients by one factor, so that their global norm is at most `clip_norm`. If the norm is not finite,
/// every result is NaN. An infinite `clip_norm` changes nothing.
Gradients clip_by_global_norm(const Gradients& gradients, double clip_norm);

/// Scales `x` so that its Euclidean norm is at most `clip_norm`.
Tensor clip_by_norm(const Tensor& x, double clip_norm);
/// Scales each gradient separately, so that its own norm is at most `clip_norm`.
Gradients clip_by_norm(const Gradients& gradients, double clip_norm);

/// Limits every element of the gradients to a range. Sparse gradients stay sparse if the range includes zero.
Gradients clip_by_value(const Gradients& gradients, double clip_value_min, double clip_value_max);

}  // namespace tapeflow
#pragma GCC visibility pop
