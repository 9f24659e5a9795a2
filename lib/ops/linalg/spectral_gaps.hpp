// The parts of the gradients of `eigh` and `svd` that depend on whether values repeat. kernels/linalg/spectrum.hpp has
// the reasoning.
#pragma once

#include "tapeflow/tensor.hpp"

namespace tapeflow {

/// A batch of eigenvalues or singular values in a backward pass.
struct Spectrum {
  Tensor values;
  Tensor gradient;          // Of the values.
  Tensor errors;            // From `errors_of`.
  bool singular = false;    // Whether they are singular values.
  bool uses_values = true;  // Whether any gradient reached them.
  // These two are empty handles if no gradient reached the vectors.
  Tensor magnitudes = {};  // For each value, the norm of its vectors' gradient.
  Tensor core = {};        // From `core_matrix`.
};

/// How far rounding may have moved each value of `a`, as a constant. It is a few roundings of the value itself in a
/// diagonal matrix, and of up to the largest value in a dense one.
Tensor errors_of(const Tensor& values, const Tensor& a, const Tensor& u, const Tensor& v);

/// transpose(u) * a * v, given the factors of `a`. It is diag(values), but where values repeat, a change of `a` shows
/// off its diagonal and not in the vectors. Higher derivatives need that part. For `eigh`, both `u` and `v` are its
/// vectors.
Tensor core_matrix(const Spectrum& spectrum, const Tensor& a, const Tensor& u, const Tensor& v);

/// What element (i, j) of a matrix is divided by: values[j] - values[i], values[j], or values[j] + values[i].
enum class Gap : int8_t { difference = -1, from_zero = 0, sum = 1 };

/// The quotients. Where a gap is zero up to rounding, the result is zero if that is its limit, and otherwise NaN.
/// Their derivatives are NaN from the order at which a small gap leaves them no correct digit.
Tensor divide_by_gaps(const Tensor& numerators, Gap gap, const Spectrum& spectrum);

/// The gradient of the values, with NaN where the loss has a kink, as diagonal matrices.
Tensor diagonal_of_gradient(const Spectrum& spectrum);

}  // namespace tapeflow
