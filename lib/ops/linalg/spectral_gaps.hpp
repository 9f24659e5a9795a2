// The parts of the gradients of `eigh` and `svd` that have to deal with repeated values. Here a "value" is an
// eigenvalue or a singular value, and a "vector" is an eigenvector or a singular vector.
//
// Those gradients (see factor.cpp) divide by the gaps between values. At repeated eigenvalues the eigenvectors are not
// differentiable, since any orthonormal basis of the eigenspace will do. A loss that does not depend on the choice of
// basis may be differentiable all the same, and its quotients are then 0 / 0. These functions give the true derivative
// where the factors determine it, at any order, and otherwise NaN rather than a wrong number.
// kernels/linalg/spectrum.hpp explains how the cases are told apart.
#pragma once

#include "tapeflow/tensor.hpp"

namespace tapeflow {

/// A batch of eigenvalues or singular values, with what a backward pass knows about them.
struct Spectrum {
  Tensor values;
  Tensor gradient;          // The upstream gradient of the values.
  Tensor errors;            // From `rounding_errors`.
  bool singular = false;    // Whether they are singular values rather than eigenvalues.
  bool uses_values = true;  // Whether the loss depends on the values.
  // These two are empty handles if the loss does not depend on the vectors.
  Tensor magnitudes = {};  // For each value, the norm of the upstream gradient of its vectors.
  Tensor core = {};        // From `core_matrix`.
};

/// An estimate of the absolute rounding error in each value of `a`, whose left and right vectors are `u` and `v`. For a
/// diagonal matrix it is a few epsilons times the value itself. For a dense matrix it can reach a few epsilons times
/// the largest value. No gradient passes through it.
Tensor rounding_errors(const Tensor& values, const Tensor& a, const Tensor& u, const Tensor& v);

/// The matrix in the basis of its vectors, U^T A V. For `eigh`, pass the eigenvectors as both `u` and `v`.
///
/// It equals diag(values), but has another derivative. Within the subspace of a repeated value the vectors are held
/// fixed, so a perturbation of A shows up off the diagonal of the core instead. Higher derivatives need that part.
Tensor core_matrix(const Spectrum& spectrum, const Tensor& a, const Tensor& u, const Tensor& v);

/// The denominator for element (i, j) of a matrix. It is values[j] + sign * values[i], with the enumerator as the sign.
enum class Gap : int8_t { difference = -1, from_zero = 0, sum = 1 };

/// Divides each numerator by its gap. Where a gap is zero up to rounding, the result is zero if that is the quotient's
/// limit, and otherwise NaN. A small gap costs digits in each order of derivative; an order that has none left is NaN.
Tensor divide_by_gaps(const Tensor& numerators, Gap gap, const Spectrum& spectrum);

/// diag(spectrum.gradient). For a loss of the values alone, it has NaN where the loss is not differentiable: where it
/// treats repeated values differently, or has a nonzero slope at a singular value of zero.
Tensor diagonal_of_gradient(const Spectrum& spectrum);

}  // namespace tapeflow
