// The parts of the gradients of `eigh` and `svd` that depend on whether values repeat. kernels/spectrum.hpp has the
// reasoning.
#pragma once

#include "tapeflow/tensor.hpp"

namespace tapeflow {

/// A batch of eigenvalues or singular values in a backward pass.
struct Spectrum {
  Tensor values;
  Tensor gradient;        // Of the values.
  bool singular = false;  // Whether they are singular values.
  // These two are empty handles if no gradient reached the vectors.
  Tensor magnitudes = {};  // For each matrix, the norm of that gradient.
  Tensor core = {};        // From `core_matrix`.
};

/// transpose(u) * a * v, given the factors of `a`. It is diag(values), but where values repeat, a change of `a` shows
/// off its diagonal and not in the vectors. Higher derivatives need that part. For `eigh`, both `u` and `v` are its
/// vectors.
Tensor core_matrix(const Spectrum& spectrum, const Tensor& a, const Tensor& u, const Tensor& v);

/// What element (i, j) of a matrix is divided by: values[j] - values[i], values[j], or values[j] + values[i].
enum class Gap : int8_t { difference = -1, from_zero = 0, sum = 1 };

/// The quotients. Where a gap is zero up to rounding, the result is zero if that is its limit, and otherwise NaN.
Tensor divide_by_gaps(const Tensor& numerators, Gap gap, const Spectrum& spectrum);

/// The gradient of the values, with NaN where the loss has a kink, as diagonal matrices.
Tensor diagonal_of_gradient(const Spectrum& spectrum);

}  // namespace tapeflow
