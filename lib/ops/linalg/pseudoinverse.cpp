// The pseudoinverse P of a matrix A, and least squares. In the formulas, dX is the gradient of the loss with respect
// to X. The gradients are Golub and Pereyra's, which hold at a constant rank. They are written with P alone, so
// repeated singular values, where the SVD has no derivative, are nothing special at any order.
#include "kernels/linalg/pseudoinverse.hpp"

#include <algorithm>

#include "lib/ops/linalg/batching_rules.hpp"
#include "lib/ops/linalg/lapack_op.hpp"
#include "lib/ops/support/slicing.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/linalg.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

using kernels::Matrices;
using kernels::Pseudoinverse;
using linalg::matrix_transpose;

// The value of the attribute `rcond` that asks for the default.
constexpr double kDefaultRcond = -1;

// The positions of the outputs of MatrixPinv.
constexpr int kPseudoinverse = 0;
constexpr int kRank = 1;

std::optional<double> rcond_of(const OpAttributes& call) {
  const auto rcond = call.attr<double>("rcond");
  return rcond == kDefaultRcond ? std::nullopt : std::optional(rcond);
}

bool is_valid_rcond(double rcond) { return rcond >= 0 && rcond <= 1; }

double rcond_attr(std::string_view function, const linalg::PinvOptions& options) {
  if (options.rcond && !is_valid_rcond(*options.rcond)) {
    fail("{}: rcond must be between 0 and 1, not {}", function, *options.rcond);
  }
  return options.rcond.value_or(kDefaultRcond);
}

/// The batch axes of the matrix, after the checks that both ops make.
Shape checked_batch(const OpCall& call) {
  const std::optional<double> rcond = rcond_of(call);
  if (rcond && !is_valid_rcond(*rcond)) fail("rcond must be between 0 and 1, or -1 for the default, not {}", *rcond);
  return batch_of_spectra(call.shape(0));
}

/// The largest magnitude in each matrix, or 1 for a matrix of zeros. No gradient passes through it.
Tensor largest_magnitudes(const Tensor& matrices) {
  const Tensor largest = reduce_max(abs(stop_gradient(matrices)), {-2, -1}, {.keepdims = true});
  return where(largest > 0, largest, 1);
}

/// X Y^T Z for three matrices of one shape, through the smaller of the two square products. An unknown extent is taken
/// for the longer one, and the rows are if both are unknown.
Tensor triple_product(const Tensor& x, const Tensor& y, const Tensor& z) {
  const auto known = [&](int axis) {
    return std::max({x.shape().dim(axis), y.shape().dim(axis), z.shape().dim(axis)});
  };
  const bool is_wide = known(-2) != kUnknown && (known(-1) == kUnknown || known(-1) > known(-2));
  if (is_wide) return matmul(matmul(x, y, kSecondTransposed), z);
  return matmul(x, matmul(y, z, kFirstTransposed));
}

/// `term`, or zeros for a matrix whose rank is `full`. Such terms project onto a null space. Where there is none, their
/// rounding errors would grow by the condition number with each order of derivative.
Tensor unless_full_rank(const Tensor& term, const Tensor& rank, const Tensor& full) {
  return where(per_matrix(cast(rank, int64) == full), 0, term);
}

// With Q = P^T and H = dP^T,
//
//   dA = -Q H^T Q + (I - Q A^T) H Q^T Q + Q Q^T H (I - A^T Q).
//
// Q is divided by its largest magnitude where it meets itself, since Q^T Q alone may overflow or underflow.
Tensor golub_pereyra_gradient(const Tensor& a, const Tensor& rank, const Tensor& q, const Tensor& h) {
  const Tensor unit = largest_magnitudes(q);
  const Tensor scaled_q = q / unit;
  const Tensor scaled_h = h * unit;
  const Tensor left = triple_product(scaled_h, scaled_q, q);
  const Tensor right = triple_product(q, scaled_q, scaled_h);
  return unless_full_rank(left - triple_product(q, a, left), rank, extent_of(a, -2)) +
         unless_full_rank(right - triple_product(right, a, q), rank, extent_of(a, -1)) -
         triple_product(scaled_q, scaled_h, q);
}

// The gradient of the correction runs MatrixPinv, whose gradient runs the correction. So this is defined after both.
Tensors pinv_and_rank(const Tensor& a, ListOf<Attr> attrs);

Shape correction_shape(const OpCall& call) {
  checked_batch(call);
  if (!rcond_of(call)) fail("rcond has no default here");
  return merge_shapes(call.shape(0), call.shape(1), "the shapes of the matrix and its gradient");
}

Kernel correction_kernel(const OpCall& call) {
  return lapack_kernel(call, call.shape(0), [rcond = call.attr<double>("rcond")]<class T>(Matrices m, Buffers buffers) {
    Pseudoinverse<T>::correct_for_truncation(m, rcond, buffers.in<T>(0), buffers.in<T>(1), buffers.out<T>());
  });
}

// The map from C to W is symmetric, so dC = Y is the same op on dW. The equation for W then gives
//
//   dD = Y Q^T W + W Q^T Y,   dQ = Y D^T W + W D^T Y,
//
// and both go on to A, through D = A - A Q^T A and the gradient of the pseudoinverse.
void correction_gradients(Backward& b) {
  const Tensor& a = b.input(0);
  const Tensor y = execute(b.op(), {a, b.upstream()}, b.attrs());
  if (b.needs(1)) b.set(1, y);
  if (!b.needs(0)) return;

  const Tensors inverted = pinv_and_rank(a, b.attrs());
  const Tensor q = matrix_transpose(inverted[kPseudoinverse]);
  const Tensor full_rank = minimum(extent_of(a, -2), extent_of(a, -1));
  const auto gradient_of_other = [&](const Tensor& factor) {
    const Tensor sum = triple_product(y, factor, b.output()) + triple_product(b.output(), factor, y);
    return unless_full_rank(sum, inverted[kRank], full_rank);
  };
  const Tensor dd = gradient_of_other(q);
  const Tensor dq = gradient_of_other(a - triple_product(a, q, a)) - triple_product(a, dd, a);
  const Tensor through_q = execute(b.op(), {a, golub_pereyra_gradient(a, inverted[kRank], q, dq)}, b.attrs());
  b.set(0, dd - triple_product(q, a, dd) - triple_product(dd, a, q) + through_q);
}

/// Golub and Pereyra's gradient C takes the dropped singular values for zeros, and `rcond` may drop any. This op gives
/// the true gradient W, which solves W - D W^T Q - Q W^T D = C. Here Q = P^T, and D is the dropped part of A.
constexpr OpDef kCorrection = matrix_op("CorrectForTruncation")
                                  .input("grad", "T")
                                  .output("output", "T")
                                  .attr("rcond", AttrKind::floating)
                                  .shape(correction_shape)
                                  .kernel(correction_kernel)
                                  .trait(Trait::maps_leading_axes)
                                  .slicing(slice_before_last<2>)
                                  .gradients(kInput0 | kOutputs, correction_gradients);

/// The default cutoff drops only rounding errors, which need no correction.
Tensor corrected_for_truncation(const Backward& b, const Tensor& gradient) {
  return rcond_of(b) ? execute(kCorrection, {b.input(0), gradient}, b.attrs()) : gradient;
}

Shapes pinv_shapes(const OpCall& call) {
  const Shape batch = checked_batch(call);
  return {joined({batch, {call.shape(0).dim(-1), call.shape(0).dim(-2)}}), batch};
}

Kernel pinv_kernel(const OpCall& call) {
  return lapack_kernel(call, call.shape(0), [rcond = rcond_of(call)]<class T>(Matrices m, Buffers buffers) {
    Pseudoinverse<T>::invert(m, rcond, buffers.in<T>(0), buffers.out<T>(kPseudoinverse), buffers.out<int32_t>(kRank));
  });
}

Tensor pinv_gradient(const Backward& b) {
  const Tensor q = matrix_transpose(b.output(kPseudoinverse));
  const Tensor h = matrix_transpose(b.upstream(kPseudoinverse));
  return corrected_for_truncation(b, golub_pereyra_gradient(b.input(0), b.output(kRank), q, h));
}

/// The rank, which is how many singular values were kept, is for the gradients.
constexpr OpDef kPinv = matrix_op("MatrixPinv")
                            .output("output", "T")
                            .output("rank", int32)
                            .attr("rcond", kDefaultRcond)
                            .shapes(pinv_shapes)
                            .kernel(pinv_kernel)
                            .trait(Trait::maps_leading_axes)
                            .slicing(slice_before_last<2>)
                            .gradient(0, kInput0 | kOutputs, pinv_gradient);

Tensors pinv_and_rank(const Tensor& a, ListOf<Attr> attrs) { return execute_all(kPinv, {a}, attrs); }

Shape lstsq_shape(const OpCall& call) {
  const Shape& matrix = call.shape(0);
  const Shape& rhs = call.shape(1);
  const Shape matrix_batch = checked_batch(call);
  const Shape batch = merge_shapes(matrix_batch, batch_shape(rhs), "the batch shapes");
  if (differ(matrix.dim(-2), rhs.dim(-2))) {
    fail("the matrix {} needs a right-hand side with {} rows, not {}", matrix, matrix.dim(-2), rhs);
  }
  return joined({batch, {matrix.dim(-1), rhs.dim(-1)}});
}

Kernel lstsq_kernel(const OpCall& call) {
  const int64_t columns = call.shape(1)[-1];
  return lapack_kernel(call, call.shape(0), [columns, rcond = rcond_of(call)]<class T>(Matrices m, Buffers buffers) {
    Pseudoinverse<T>::solve(m, rcond, columns, buffers.in<T>(0), buffers.in<T>(1), buffers.out<T>());
  });
}

// For X = P B, the gradients are dB = P^T dX and
//
//   dA = -dB X^T + (B - A X) (P dB)^T + P^T X (dX - A^T dB)^T.
void lstsq_gradients(Backward& b) {
  const Tensor& a = b.input(0);
  const Tensors inverted = pinv_and_rank(a, b.attrs());
  const Tensor& p = inverted[kPseudoinverse];
  const Tensor rhs_gradient = matmul(p, b.upstream(), kFirstTransposed);
  if (b.needs(1)) b.set(1, rhs_gradient);
  if (!b.needs(0)) return;

  // P^T X and P dB have two factors of P each, and could overflow or underflow where dA does not.
  const Tensor unit = largest_magnitudes(p);
  const Tensor scaled_p = p / unit;
  const Tensor& x = b.output();
  const Tensor residual = unless_full_rank(b.input(1) - matmul(a, x), inverted[kRank], extent_of(a, -2));
  const Tensor outside =
      unless_full_rank(b.upstream() - matmul(a, rhs_gradient, kFirstTransposed), inverted[kRank], extent_of(a, -1));
  const Tensor gradient = matmul(residual * unit, matmul(scaled_p, rhs_gradient), kSecondTransposed) +
                          matmul(matmul(scaled_p, x, kFirstTransposed), outside * unit, kSecondTransposed) -
                          matmul(rhs_gradient, x, kSecondTransposed);
  b.set(0, corrected_for_truncation(b, gradient));
}

constexpr OpDef kLstsq = OpDef("MatrixLstsq")
                             .input("matrix", "T")
                             .input("rhs", "T")
                             .output("output", "T")
                             .type("T", kFloating)
                             .attr("rcond", kDefaultRcond)
                             .shape(lstsq_shape)
                             .kernel(lstsq_kernel)
                             .batching(batch_solve)
                             .slicing(slice_before_last<2>)
                             .gradients(kInputs | kOutputs, lstsq_gradients);

}  // namespace

OpList pseudoinverse_ops() {
  static constexpr const OpDef* kOps[] = {&kPinv, &kLstsq, &kCorrection};
  return kOps;
}

Tensor linalg::pinv(const Tensor& a, const PinvOptions& options) {
  return pinv_and_rank(a, {rcond_attr("pinv", options)})[kPseudoinverse];
}

Tensor linalg::lstsq(const Tensor& matrix, const Tensor& rhs, const PinvOptions& options) {
  if (holds_vectors(matrix, rhs)) return squeeze(lstsq(matrix, as_columns(matrix, rhs), options), -1);
  return execute(kLstsq, {matrix, rhs}, {rcond_attr("lstsq", options)});
}

}  // namespace tapeflow
