// The Cholesky, QR, symmetric eigenvalue and singular value decompositions, and their gradients.
//
// In the formulas, dX is the gradient of the loss with respect to X, and Phi(X) is the lower triangle of X with its
// diagonal halved.
#include <limits>

#include "kernels/linalg/triangular.hpp"
#include "lib/ops/linalg/batching_rules.hpp"
#include "lib/ops/linalg/cholesky_grad.hpp"
#include "lib/ops/linalg/lapack_op.hpp"
#include "lib/ops/linalg/matrix_forms.hpp"
#include "lib/ops/linalg/spectral_gaps.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/slicing.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/linalg.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/statistics.hpp"

namespace tapeflow {
namespace {

using kernels::Lapack;
using kernels::Matrices;
using linalg::matrix_transpose;

Tensor plus_transpose(const Tensor& a) { return a + matrix_transpose(a); }
Tensor minus_transpose(const Tensor& a) { return a - matrix_transpose(a); }

// Cholesky: A = L L^T.

Kernel cholesky_kernel(const OpCall& call) {
  return lapack_kernel(call, call.shape(0), []<class T>(Matrices m, Buffers buffers) {
    kernels::Triangular<T>::cholesky(m, buffers.in<T>(0), buffers.out<T>());
  });
}

Tensor cholesky_gradient(const Backward& b) { return cholesky_grad(b.output(), b.upstream()); }

constexpr OpDef kCholesky = matrix_op("Cholesky")
                                .output("output", "T")
                                .trait(Trait::maps_leading_axes)
                                .slicing(slice_before_last<2>)
                                .shape(like_square_input)
                                .kernel(cholesky_kernel)
                                .scalar_form(cholesky_form)
                                .gradient(0, kOutputs, cholesky_gradient);

// The option full_matrices of QR and SVD, which completes an orthogonal factor to a square matrix.

bool is_full(const OpAttributes& call) { return call.attr<bool>("full_matrices"); }

/// How many columns an orthogonal factor with that many rows has.
int64_t vector_count(const OpCall& call, int64_t rows) { return is_full(call) ? rows : diagonal_extent(call.shape(0)); }

Shape check_added_columns(const OpCall& call) {
  const Shape& vectors = call.shape(0);
  batch_shape(vectors);  // Throws unless they are matrices.
  const Shape factored = shape_input(call, 1);
  const int64_t needed = diagonal_extent(factored);
  if (needed != kUnknown && vectors.dim(-1) - needed > call.attr<int64_t>("allowed")) {
    fail("the columns that full_matrices adds to the {} of {} are arbitrary, and so have no gradient; turn it off",
         call.attr<std::string>("factorization"), factored);
  }
  return vectors;
}

/// The identity on the gradient of an orthogonal factor, but throws if full_matrices added more than `allowed` columns
/// to that factor. The check is an op because a graph may learn the extents only when it runs.
constexpr OpDef kCheckAddedColumns = matrix_op("CheckAddedColumns")
                                         .input("factored_shape", int64)
                                         .output("output", "T")
                                         .attr("factorization", AttrKind::string)
                                         .attr("allowed", 0)
                                         .trait(Trait::aliases_input)
                                         .shape(check_added_columns)
                                         .batching(batch_unchanged)
                                         .gradient(0, kNothing, [](const Backward& b) { return b.upstream(); });

/// The upstream gradient of an orthogonal factor, checked in that way.
Tensor vectors_upstream(const Backward& b, int output, int allowed_columns) {
  if (!is_full(b)) return b.upstream(output);
  const std::string factorization(b.op().name());
  return execute(kCheckAddedColumns, {b.upstream(output), b.input_dims(0)}, {factorization, allowed_columns});
}

// QR: A = Q R.

Shapes qr_shapes(const OpCall& call) {
  const Shape& a = call.shape(0);
  const Shape batch = batch_shape(a);
  const int64_t inner = vector_count(call, a.dim(-2));
  return {joined({batch, {a.dim(-2), inner}}), joined({batch, {inner, a.dim(-1)}})};
}

Kernel qr_kernel(const OpCall& call) {
  return lapack_kernel(call, call.shape(0), [full = is_full(call)]<class T>(Matrices m, Buffers buffers) {
    Lapack<T>::qr(m, full, buffers.in<T>(0), buffers.out<T>(0), buffers.out<T>(1));
  });
}

/// `r`, with NaN in each column that is linearly dependent on the earlier ones, where QR is not differentiable. The
/// diagonal element of such a column is rounding noise, and dividing by it would give a huge but finite gradient.
Tensor with_nan_if_dependent(const Tensor& r) {
  constexpr double kNoiseInEpsilons = 8;
  const double noise = kNoiseInEpsilons * epsilon_of(r.dtype());
  const Tensor constant_r = stop_gradient(r);
  const Tensor is_dependent = abs(linalg::diag_part(constant_r)) < noise * norm(constant_r, {.axis = -2});
  return where(expand_dims(is_dependent, -2), std::numeric_limits<double>::quiet_NaN(), r);
}

// dA = (dQ + Q (Phi(M) + Phi(M)^T)) R^-T, where M = R dR^T - dQ^T Q.
Tensor qr_gradient_for_square_r(const Tensor& q, const Tensor& r, const Tensor& dq, const Tensor& dr) {
  const Tensor m = matmul(r, dr, kSecondTransposed) - matmul(dq, q, kFirstTransposed);
  const Tensor numerator = dq + matmul(q, plus_transpose(lower_with_half_diagonal(m)));
  return matrix_transpose(
      linalg::triangular_solve(with_nan_if_dependent(r), matrix_transpose(numerator), {.lower = false}));
}

Tensor qr_gradient(const Backward& b) {
  const Tensor q_upstream = vectors_upstream(b, 0, /*allowed_columns=*/0);
  const Tensor& q = b.output(0);
  if (is_known_to_be_square(b.output(1).shape())) {
    return qr_gradient_for_square_r(q, b.output(1), q_upstream, b.upstream(1));
  }

  // Split a wide matrix as A = [A0 A1] and R = [R0 R1], with A0 and R0 square. Then A0 = Q R0 is a square problem, and
  // R1 = Q^T A1. That gives dA1 = Q dR1, and adds A1 dR1^T to dQ.
  const Tensor sizes = stack({extent_of(q, -1), scalar(-1, int64)});
  const Tensors r = split(b.output(1), sizes, -1);
  const Tensors dr = split(b.upstream(1), sizes, -1);
  const Tensor dq = q_upstream + matmul(matmul(q, r[1]), dr[1], kSecondTransposed);
  return concat({qr_gradient_for_square_r(q, r[0], dq, dr[0]), matmul(q, dr[1])}, -1);
}

constexpr OpDef kQr = matrix_op("Qr")
                          .output("q", "T")
                          .output("r", "T")
                          .attr("full_matrices", false)
                          .shapes(qr_shapes)
                          .kernel(qr_kernel)
                          .trait(Trait::maps_leading_axes)
                          .slicing(slice_before_last<2>)
                          .gradient(0, kOutputs, qr_gradient);

// The symmetric eigendecomposition: A = V diag(e) V^T.

/// The shape of the eigenvalues or singular values.
Shape spectrum_shape(const Shape& matrices) {
  const Shape batch = batch_of_spectra(matrices);
  return joined({batch, {diagonal_extent(matrices)}});
}

/// The norm of each column. No gradient passes through it.
Tensor column_norms(const Tensor& matrices) { return norm(stop_gradient(matrices), {.axis = -2}); }

// As in TensorFlow, vectors that were not asked for have the shape [0].
Shapes eigh_shapes(const OpCall& call) {
  const Shape square = square_shape(call.shape(0));
  return {spectrum_shape(square), call.attr<bool>("compute_v") ? square : Shape{0}};
}

Kernel eigh_kernel(const OpCall& call) {
  const bool has_vectors = call.attr<bool>("compute_v");
  return lapack_kernel(call, call.shape(0), [has_vectors]<class T>(Matrices m, Buffers buffers) {
    T* v = has_vectors ? buffers.out<T>(1) : nullptr;
    Lapack<T>::eigh(m, buffers.in<T>(0), buffers.out<T>(0), v);
  });
}

// The gradient with respect to the symmetric matrix is
//
//   G = V (diag(de) + W / 2) V^T,  where W[i, j] = (V^T dV - dV^T V)[i, j] / (e[j] - e[i]).
//
// The op reads only the lower triangle, in which an element off the diagonal stands for two. So dA = Phi(G + G^T).
//
// At repeated eigenvalues the eigenvectors are not differentiable, and W divides by zero: see spectral_gaps.hpp.
Tensor eigh_gradient(const Backward& b) {
  const bool has_vectors = b.attr<bool>("compute_v");
  const Tensor v = has_vectors ? b.output(1) : linalg::eigh(b.input(0)).v;
  const bool uses_vectors = has_vectors && b.has_upstream(1);

  // 2 Phi(A) has the same quadratic form v^T A v as the symmetric matrix, and needs only the triangle that the op read.
  const Tensor lower_twice = 2 * lower_with_half_diagonal(stop_gradient(b.input(0)));
  Spectrum spectrum = {.values = b.output(0),
                       .gradient = b.upstream(0),
                       .errors = rounding_errors(b.output(0), lower_twice, v, v),
                       .uses_values = b.has_upstream(0)};
  if (uses_vectors) {
    spectrum.magnitudes = column_norms(b.upstream(1));
    spectrum.core = core_matrix(spectrum, b.input(0), v, v);
  }

  Tensor middle = diagonal_of_gradient(spectrum);
  if (uses_vectors) {
    const Tensor skew = minus_transpose(matmul(v, b.upstream(1), kFirstTransposed));
    middle += 0.5 * divide_by_gaps(skew, Gap::difference, spectrum);
  }
  return lower_with_half_diagonal(plus_transpose(matmul(matmul(v, middle), v, kSecondTransposed)));
}

constexpr OpDef kEigh = matrix_op("SelfAdjointEigV2")
                            .output("e", "T")
                            .output("v", "T")
                            .attr("compute_v", true)
                            .shapes(eigh_shapes)
                            .kernel(eigh_kernel)
                            .batching(batch_spectrum)
                            .gradient(0, kInput0 | kOutputs, eigh_gradient);

// The singular value decomposition: A = U diag(s) V^T.

// The positions of its outputs.
constexpr int kS = 0;
constexpr int kU = 1;
constexpr int kV = 2;

Shapes svd_shapes(const OpCall& call) {
  const Shape& a = call.shape(0);
  const Shape values = spectrum_shape(a);
  if (!call.attr<bool>("compute_uv")) return {values, {0}, {0}};
  const auto vectors = [&](int64_t rows) { return joined({batch_shape(a), {rows, vector_count(call, rows)}}); };
  return {values, vectors(a.dim(-2)), vectors(a.dim(-1))};
}

Kernel svd_kernel(const OpCall& call) {
  const bool has_vectors = call.attr<bool>("compute_uv");
  return lapack_kernel(call, call.shape(0), [has_vectors, full = is_full(call)]<class T>(Matrices m, Buffers buffers) {
    T* u = has_vectors ? buffers.out<T>(kU) : nullptr;
    Lapack<T>::svd(m, full, buffers.in<T>(0), buffers.out<T>(kS), u, buffers.out<T>(kV));
  });
}

/// The columns of U or V, or of their gradients, in two groups.
struct SplitColumns {
  Tensor thin;   // Those that have a singular value.
  Tensor added;  // Those that full_matrices added. An empty handle without that option.
};

SplitColumns split_columns(const Backward& b, const Tensor& columns) {
  if (!is_full(b)) return {.thin = columns, .added = {}};
  const Tensors parts = split(columns, stack({extent_of(b.output(kS), -1), scalar(-1, int64)}), -1);
  return {.thin = parts[0], .added = parts[1]};
}

/// The factors without any added columns. If the op gave only the singular values, they are computed now.
linalg::Svd thin_factors(const Backward& b) {
  if (!b.attr<bool>("compute_uv")) return linalg::svd(b.input(0));
  return {.s = b.output(kS), .u = split_columns(b, b.output(kU)).thin, .v = split_columns(b, b.output(kV)).thin};
}

/// The terms that the gradient of U contributes, or likewise that of V.
struct VectorTerms {
  Tensor skew;        // U^T dU - dU^T U, from rotations of the vectors within their span.
  Tensor complement;  // (I - U U^T) dU diag(1 / s), from their leaving that span. An empty handle if it is zero.
};

VectorTerms vector_terms(const Backward& b, int output, const Tensor& vectors, const Spectrum& spectrum) {
  if (!b.has_upstream(output)) return {.skew = scalar(0, vectors.dtype()), .complement = {}};

  // A single added column is determined, up to its sign, by being orthogonal to the others. Several are not.
  const SplitColumns upstream = split_columns(b, vectors_upstream(b, output, /*allowed_columns=*/1));
  const Tensor overlap = matmul(vectors, upstream.thin, kFirstTransposed);
  if (is_known_to_be_square(vectors.shape())) return {.skew = minus_transpose(overlap), .complement = {}};

  Tensor outside = upstream.thin - matmul(vectors, overlap);
  if (is_full(b)) {
    // To stay orthogonal, the added column N moves whenever the others leave their span. That gives the term -N dN^T U.
    outside -= matmul(split_columns(b, b.output(output)).added, matmul(upstream.added, vectors, kFirstTransposed));
  }
  return {.skew = minus_transpose(overlap), .complement = divide_by_gaps(outside, Gap::from_zero, spectrum)};
}

// With J = U^T dU - dU^T U and K = V^T dV - dV^T V,
//
//   dA = U (diag(ds) + W / 2) V^T + (I - U U^T) dU diag(1 / s) V^T + U diag(1 / s) dV^T (I - V V^T),
//   where W[i, j] = (J + K)[i, j] / (s[j] - s[i]) + (J - K)[i, j] / (s[j] + s[i]).
//
// The usual form of W has the single denominator s[j]^2 - s[i]^2. Partial fractions are better in two ways. At repeated
// singular values, where the singular vectors are not differentiable, only the first fraction divides by zero, so
// spectral_gaps.hpp can deal with it alone. And there are no squares that could underflow.
Tensor svd_gradient(const Backward& b) {
  const auto [s, u, v] = thin_factors(b);
  Spectrum spectrum = {.values = b.output(kS),
                       .gradient = b.upstream(kS),
                       .errors = rounding_errors(b.output(kS), b.input(0), u, v),
                       .singular = true,
                       .uses_values = b.has_upstream(kS)};
  const bool uses_vectors = b.attr<bool>("compute_uv") && (b.has_upstream(kU) || b.has_upstream(kV));
  if (!uses_vectors) return matmul(matmul(u, diagonal_of_gradient(spectrum)), v, kSecondTransposed);

  const auto magnitudes = [&](int output) { return column_norms(split_columns(b, b.upstream(output)).thin); };
  spectrum.magnitudes = magnitudes(kU) + magnitudes(kV);
  spectrum.core = core_matrix(spectrum, b.input(0), u, v);

  const VectorTerms left = vector_terms(b, kU, u, spectrum);
  const VectorTerms right = vector_terms(b, kV, v, spectrum);
  const Tensor over_differences = divide_by_gaps(left.skew + right.skew, Gap::difference, spectrum);
  const Tensor over_sums = divide_by_gaps(left.skew - right.skew, Gap::sum, spectrum);

  // The first two terms of dA both end in V^T, so they share that product.
  Tensor left_factor = matmul(u, diagonal_of_gradient(spectrum) + 0.5 * (over_differences + over_sums));
  if (left.complement.defined()) left_factor += left.complement;
  Tensor gradient = matmul(left_factor, v, kSecondTransposed);
  if (right.complement.defined()) gradient += matmul(u, right.complement, kSecondTransposed);
  return gradient;
}

constexpr OpDef kSvd = matrix_op("Svd")
                           .output("s", "T")
                           .output("u", "T")
                           .output("v", "T")
                           .attr("compute_uv", true)
                           .attr("full_matrices", false)
                           .shapes(svd_shapes)
                           .kernel(svd_kernel)
                           .batching(batch_spectrum)
                           .gradient(0, kInput0 | kOutputs, svd_gradient);

}  // namespace

OpList factor_ops() {
  static constexpr const OpDef* kOps[] = {&kCholesky, &kQr, &kEigh, &kSvd, &kCheckAddedColumns};
  return kOps;
}

Tensor linalg::cholesky(const Tensor& a) { return execute(kCholesky, {a}); }

linalg::Qr linalg::qr(const Tensor& a, const FactorOptions& options) {
  const Tensors results = execute_all(kQr, {a}, {options.full_matrices});
  return {.q = results[0], .r = results[1]};
}

linalg::Eigh linalg::eigh(const Tensor& a) {
  const Tensors results = execute_all(kEigh, {a}, {/*compute_v=*/true});
  return {.e = results[0], .v = results[1]};
}

Tensor linalg::eigvalsh(const Tensor& a) { return execute_all(kEigh, {a}, {/*compute_v=*/false})[0]; }

linalg::Svd linalg::svd(const Tensor& a, const FactorOptions& options) {
  const Tensors results = execute_all(kSvd, {a}, {/*compute_uv=*/true, options.full_matrices});
  return {.s = results[kS], .u = results[kU], .v = results[kV]};
}

Tensor linalg::svdvals(const Tensor& a) {
  return execute_all(kSvd, {a}, {/*compute_uv=*/false, /*full_matrices=*/false})[kS];
}

}  // namespace tapeflow
