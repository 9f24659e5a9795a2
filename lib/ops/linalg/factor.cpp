// The Cholesky, QR, eigenvalue and singular value decompositions.
#include <limits>

#include "lib/ops/linalg/lapack_op.hpp"
#include "lib/ops/linalg/spectral_gaps.hpp"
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

constexpr MatMulOptions kFirstTransposed = {.transpose_a = true};
constexpr MatMulOptions kSecondTransposed = {.transpose_b = true};

Tensor plus_transpose(const Tensor& a) { return a + matrix_transpose(a); }
Tensor minus_transpose(const Tensor& a) { return a - matrix_transpose(a); }

Kernel cholesky_kernel(const OpCall& call) {
  return lapack_kernel(call, call.shape(0), []<class T>(Matrices m, Buffers buffers) {
    Lapack<T>::cholesky(m, buffers.in<T>(0), buffers.out<T>());
  });
}

Tensor cholesky_gradient(const Backward& b) {
  const Tensor& l = b.output();
  const Tensor middle = lower_with_half_diagonal(matmul(l, b.upstream(), kFirstTransposed));
  const Tensor half_solved = linalg::triangular_solve(l, middle, {.adjoint = true});
  return 0.5 * plus_transpose(linalg::triangular_solve(l, matrix_transpose(half_solved), {.adjoint = true}));
}

constexpr OpDef kCholesky = matrix_op("Cholesky")
                                .output("output", "T")
                                .shape(like_square_input)
                                .kernel(cholesky_kernel)
                                .gradient(0, kOutputs, cholesky_gradient);

bool is_full(const OpAttributes& call) { return call.attr<bool>("full_matrices"); }

/// How many columns an orthogonal factor with that many rows has.
int64_t vector_count(const OpCall& call, int64_t rows) { return is_full(call) ? rows : diagonal_extent(call.shape(0)); }

Shape check_added_columns(const OpCall& call) {
  const Shape& vectors = call.shape(0);
  batch_shape(vectors);
  const Shape factored = shape_input(call, 1);
  const int64_t needed = diagonal_extent(factored);
  if (needed != kUnknown && vectors.dim(-1) - needed > call.attr<int64_t>("allowed")) {
    fail("the columns that full_matrices adds to the {} of {} are arbitrary, and so have no gradient; turn it off",
         call.attr<std::string>("factorization"), factored);
  }
  return vectors;
}

/// Hands on the gradient of an orthogonal factor. It is an op because a graph may learn the extents only when it runs.
constexpr OpDef kCheckAddedColumns = matrix_op("CheckAddedColumns")
                                         .input("factored_shape", int64)
                                         .output("output", "T")
                                         .attr("factorization", AttrKind::string)
                                         .attr("allowed", 0)
                                         .trait(Trait::aliases_input)
                                         .shape(check_added_columns)
                                         .gradient(0, kNothing, [](const Backward& b) { return b.upstream(); });

/// The gradient of an orthogonal factor, to which `full_matrices` may have added up to `allowed` columns.
Tensor vectors_upstream(const Backward& b, int output, int allowed) {
  if (!is_full(b)) return b.upstream(output);
  return execute(kCheckAddedColumns, {b.upstream(output), b.input_dims(0)}, {std::string(b.op().name()), allowed});
}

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

/// The triangle, with NaN in each column that depends on those before it: its diagonal element is rounding noise.
Tensor with_nan_if_dependent(const Tensor& r) {
  const Tensor known = stop_gradient(r);
  const double noise =
      visit_floating(r.dtype(), []<class T>() -> double { return 8 * std::numeric_limits<T>::epsilon(); });
  const Tensor is_dependent = abs(linalg::diag_part(known)) < noise * norm(known, {.axis = -2});
  return where(expand_dims(is_dependent, -2), std::numeric_limits<double>::quiet_NaN(), r);
}

Tensor qr_gradient_for_square_r(const Tensor& q, const Tensor& r, const Tensor& dq, const Tensor& dr) {
  const Tensor m = matmul(r, dr, kSecondTransposed) - matmul(dq, q, kFirstTransposed);
  const Tensor times_r = dq + matmul(q, plus_transpose(lower_with_half_diagonal(m)));
  return matrix_transpose(
      linalg::triangular_solve(with_nan_if_dependent(r), matrix_transpose(times_r), {.lower = false}));
}

Tensor qr_gradient(const Backward& b) {
  const Tensor q_upstream = vectors_upstream(b, 0, 0);
  const Tensor& q = b.output(0);
  const Shape r_shape = b.output(1).shape();
  if (r_shape.dim(-1) != kUnknown && r_shape.dim(-1) == r_shape.dim(-2)) {
    return qr_gradient_for_square_r(q, b.output(1), q_upstream, b.upstream(1));
  }
  // The leading square of a wide matrix fixes q, and the rest of r is q's transpose times the remaining columns.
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
                          .gradient(0, kOutputs, qr_gradient);

/// The shape of the eigenvalues or singular values.
Shape spectrum_shape(const Shape& matrices) {
  const Shape batch = batch_shape(matrices);
  if (diagonal_extent(matrices) > kernels::kMaxSpectrumExtent) {
    fail("the matrices of {} are too large: one extent must be at most {}", matrices, kernels::kMaxSpectrumExtent);
  }
  return joined({batch, {diagonal_extent(matrices)}});
}

/// The norm of each column, as a constant.
Tensor magnitudes_of(const Tensor& matrices) { return norm(stop_gradient(matrices), {.axis = -2}); }

Shapes eigh_shapes(const OpCall& call) {
  const Shape square = square_shape(call.shape(0));
  return {spectrum_shape(square), call.attr<bool>("compute_v") ? square : Shape{0}};
}

Kernel eigh_kernel(const OpCall& call) {
  return lapack_kernel(call, call.shape(0),
                       [vectors = call.attr<bool>("compute_v")]<class T>(Matrices m, Buffers buffers) {
                         Lapack<T>::eigh(m, buffers.in<T>(0), buffers.out<T>(0), vectors ? buffers.out<T>(1) : nullptr);
                       });
}

Tensor eigh_gradient(const Backward& b) {
  const bool has_vectors = b.attr<bool>("compute_v");
  const Tensor v = has_vectors ? b.output(1) : linalg::eigh(b.input(0)).v;
  const bool uses_vectors = has_vectors && b.has_upstream(1);
  const Tensor lower_twice = 2 * lower_with_half_diagonal(stop_gradient(b.input(0)));  // `eigh` reads no more.
  Spectrum spectrum = {.values = b.output(0),
                       .gradient = b.upstream(0),
                       .errors = errors_of(b.output(0), lower_twice, v, v),
                       .uses_values = b.has_upstream(0)};
  if (uses_vectors) {
    spectrum.magnitudes = magnitudes_of(b.upstream(1));
    spectrum.core = core_matrix(spectrum, b.input(0), v, v);
  }
  Tensor middle = diagonal_of_gradient(spectrum);
  if (uses_vectors) {
    const Tensor turning = minus_transpose(matmul(v, b.upstream(1), kFirstTransposed));
    middle += 0.5 * divide_by_gaps(turning, Gap::difference, spectrum);
  }
  return lower_with_half_diagonal(plus_transpose(matmul(matmul(v, middle), v, kSecondTransposed)));
}

constexpr OpDef kEigh = matrix_op("SelfAdjointEigV2")
                            .output("e", "T")
                            .output("v", "T")
                            .attr("compute_v", true)
                            .shapes(eigh_shapes)
                            .kernel(eigh_kernel)
                            .gradient(0, kInput0 | kOutputs, eigh_gradient);

Shapes svd_shapes(const OpCall& call) {
  const Shape& a = call.shape(0);
  const Shape values = spectrum_shape(a);
  if (!call.attr<bool>("compute_uv")) return {values, {0}, {0}};
  const auto vectors = [&](int64_t rows) { return joined({batch_shape(a), {rows, vector_count(call, rows)}}); };
  return {values, vectors(a.dim(-2)), vectors(a.dim(-1))};
}

Kernel svd_kernel(const OpCall& call) {
  const bool vectors = call.attr<bool>("compute_uv");
  return lapack_kernel(call, call.shape(0), [vectors, full = is_full(call)]<class T>(Matrices m, Buffers buffers) {
    Lapack<T>::svd(m, full, buffers.in<T>(0), buffers.out<T>(0), vectors ? buffers.out<T>(1) : nullptr,
                   buffers.out<T>(2));
  });
}

/// The columns that have a singular value, and with `full_matrices` also those that it added.
Tensors split_vectors(const Backward& b, const Tensor& vectors) {
  if (!is_full(b)) return {vectors};
  return split(vectors, stack({extent_of(b.output(0), -1), scalar(-1, int64)}), -1);
}

/// What reaches the left or the right singular vectors.
struct SideGradient {
  Tensor turning;  // Of each vector toward each other one: an antisymmetric matrix.
  Tensor outward;  // Out of the space that they span, divided by their values. An empty handle if there is no outside.
};

SideGradient side_gradient(const Backward& b, int output, const Tensor& vectors, const Spectrum& spectrum) {
  if (!b.has_upstream(output)) return {scalar(0, vectors.dtype()), {}};
  const Tensors upstream = split_vectors(b, vectors_upstream(b, output, 1));
  const Tensor overlap = matmul(vectors, upstream[0], kFirstTransposed);
  const Shape shape = vectors.shape();
  if (shape.dim(-1) != kUnknown && shape.dim(-1) == shape.dim(-2)) return {minus_transpose(overlap), {}};
  Tensor outside = upstream[0] - matmul(vectors, overlap);
  if (is_full(b)) {
    outside -= matmul(split_vectors(b, b.output(output))[1], matmul(upstream[1], vectors, kFirstTransposed));
  }
  return {minus_transpose(overlap), divide_by_gaps(outside, Gap::from_zero, spectrum)};
}

Tensor svd_gradient(const Backward& b) {
  const bool has_vectors = b.attr<bool>("compute_uv");
  const auto needed = [&](int output) { return split_vectors(b, b.output(output))[0]; };
  const auto [s, u, v] = has_vectors ? linalg::Svd{b.output(0), needed(1), needed(2)} : linalg::svd(b.input(0));
  Spectrum spectrum = {.values = b.output(0),
                       .gradient = b.upstream(0),
                       .errors = errors_of(b.output(0), b.input(0), u, v),
                       .singular = true,
                       .uses_values = b.has_upstream(0)};
  if (!has_vectors || !(b.has_upstream(1) || b.has_upstream(2))) {
    return matmul(matmul(u, diagonal_of_gradient(spectrum)), v, kSecondTransposed);
  }

  const auto magnitudes = [&](int output) { return magnitudes_of(split_vectors(b, b.upstream(output))[0]); };
  spectrum.magnitudes = magnitudes(1) + magnitudes(2);
  spectrum.core = core_matrix(spectrum, b.input(0), u, v);
  const SideGradient left = side_gradient(b, 1, u, spectrum);
  const SideGradient right = side_gradient(b, 2, v, spectrum);
  // Only turning both sides together is singular at equal values. The usual form, over the difference of the values'
  // squares, would not set that part aside, and its squares could underflow.
  const Tensor together = divide_by_gaps(left.turning + right.turning, Gap::difference, spectrum);
  const Tensor apart = divide_by_gaps(left.turning - right.turning, Gap::sum, spectrum);
  Tensor times_v = matmul(u, diagonal_of_gradient(spectrum) + 0.5 * (together + apart));
  if (left.outward.defined()) times_v += left.outward;
  Tensor gradient = matmul(times_v, v, kSecondTransposed);
  if (right.outward.defined()) gradient += matmul(u, right.outward, kSecondTransposed);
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
                           .gradient(0, kInput0 | kOutputs, svd_gradient);

}  // namespace

OpList factor_ops() {
  static constexpr const OpDef* kOps[] = {&kCholesky, &kQr, &kEigh, &kSvd, &kCheckAddedColumns};
  return kOps;
}

Tensor linalg::cholesky(const Tensor& a) { return execute(kCholesky, {a}); }

linalg::Qr linalg::qr(const Tensor& a, const FactorOptions& options) {
  const Tensors results = execute_all(kQr, {a}, {options.full_matrices});
  return {results[0], results[1]};
}

linalg::Eigh linalg::eigh(const Tensor& a) {
  const Tensors results = execute_all(kEigh, {a}, {true});
  return {results[0], results[1]};
}

Tensor linalg::eigvalsh(const Tensor& a) { return execute_all(kEigh, {a}, {false})[0]; }

linalg::Svd linalg::svd(const Tensor& a, const FactorOptions& options) {
  const Tensors results = execute_all(kSvd, {a}, {true, options.full_matrices});
  return {results[0], results[1], results[2]};
}

Tensor linalg::svdvals(const Tensor& a) { return execute_all(kSvd, {a}, {false, false})[0]; }

}  // namespace tapeflow
