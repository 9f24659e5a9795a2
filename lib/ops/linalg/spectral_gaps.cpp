// Four internal ops, which let the gradients of `eigh` and `svd` define their own derivatives at repeated values.
// In the formulas, dX is the gradient of the loss with respect to X.
#include "lib/ops/linalg/spectral_gaps.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/linalg/spectrum.hpp"
#include "kernels/runtime/scratch.hpp"
#include "lib/ops/linalg/matrices.hpp"
#include "lib/ops/support/axis.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/linalg.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/statistics.hpp"

namespace tapeflow {
namespace {

// The positions of the inputs of SpectralDiag and ClassifyGaps. Only ClassifyGaps has the last two.
enum : uint8_t { kValues, kValueGradients, kErrors, kNumerators, kMagnitudes };

constexpr OpDef spectrum_op(std::string_view name) {
  return OpDef(name)
      .input("values", "T")
      .input("value_gradients", "T")
      .input("errors", "T")
      .output("output", "T")
      .type("T", kFloating);
}

Shape values_shape(const OpCall& call) {
  if (call.shape(kValues).rank() == 0) fail("the values must be a vector or a batch of them, not a scalar");
  return merge_shapes(merge_shapes(call.shape(kValues), call.shape(kValueGradients)), call.shape(kErrors));
}

template <class T>
kernels::Spectra<T> spectra_in(Buffers buffers, const kernels::AroundAxis& extents) {
  return {.batches = extents.outer,
          .count = extents.extent,
          .values = buffers.in<T>(kValues),
          .value_gradients = buffers.in<T>(kValueGradients),
          .errors = buffers.in<T>(kErrors)};
}

/// The shape of a matrix of quotients with `count` columns. It is square if the gaps are between pairs of values, and
/// may have any number of rows if the sign is 0.
Shape quotients_shape(const OpCall& call, const Shape& numerators, const Shape& batch, int64_t count) {
  const auto sign = call.attr<int64_t>("sign");
  if (sign < -1 || sign > 1) fail("the sign is {}, but must be -1, 0 or 1", sign);
  const int64_t rows = sign == 0 ? kUnknown : count;
  return merge_shapes(numerators, joined({batch, {rows, count}}));
}

// ClassifyGaps decides what to do with each quotient of a numerator and its gap. Its "verdict" is a floating number:
//
//   0      The quotient is a 0 / 0 whose limit is zero.
//   NaN    The quotient cannot be computed.
//   k > 0  Divide. The derivatives of the loss up to order k have correct digits; the quotient itself is order 1.

Shape classify_shape(const OpCall& call) {
  const Shape values = merge_shapes(values_shape(call), call.shape(kMagnitudes));
  return quotients_shape(call, call.shape(kNumerators), without_axis(values, -1), values.dim(-1));
}

Kernel classify_kernel(const OpCall& call) {
  const kernels::AroundAxis extents = around_axis(call.shape(kValues), -1);
  const auto sign = static_cast<int>(call.attr<int64_t>("sign"));
  const int64_t rows = call.shape(kNumerators)[-2];
  const auto uses_values = call.attr<bool>("uses_values");
  return visit_floating(call.dtype(kValues), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      const kernels::GapQuotients<T> quotients{.sign = sign,
                                               .rows = rows,
                                               .numerators = buffers.in<T>(kNumerators),
                                               .magnitudes = buffers.in<T>(kMagnitudes),
                                               .uses_values = uses_values};
      kernels::classify_gaps<T>(spectra_in<T>(buffers, extents), quotients, buffers.out<T>());
    };
  });
}

constexpr OpDef kClassifyGaps = spectrum_op("ClassifyGaps")
                                    .input("numerators", "T")
                                    .input("magnitudes", "T")
                                    .attr("sign", -1)
                                    .attr("uses_values", true)
                                    .shape(classify_shape)
                                    .kernel(classify_kernel)
                                    .trait(Trait::maps_leading_axes)
                                    .trait(Trait::no_derivative);

Tensor classify_gaps(const Tensor& numerators, Gap gap, const Spectrum& spectrum) {
  return execute(kClassifyGaps, {spectrum.values, spectrum.gradient, spectrum.errors, numerators, spectrum.magnitudes},
                 {static_cast<int>(gap), spectrum.uses_values});
}

template <class T>
void write_diagonal_matrices(const T* diagonals, const kernels::AroundAxis& extents, T* out) {
  const int64_t count = extents.extent;
  const int64_t rows_in_batch = extents.outer * count;
  std::fill_n(out, rows_in_batch * count, T{0});
  for (int64_t row = 0; row < rows_in_batch; ++row) {
    const int64_t column = row % count;
    out[row * count + column] = diagonals[row];
  }
}

// SpectralDiag is diag(value_gradients). With `values_only`, which says that the loss does not depend on the vectors,
// it also puts NaN where the loss has a kink.

Kernel spectral_diag_kernel(const OpCall& call) {
  const kernels::AroundAxis extents = around_axis(call.shape(kValues), -1);
  const auto singular = call.attr<bool>("singular");
  const auto values_only = call.attr<bool>("values_only");
  return visit_floating(call.dtype(kValues), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      const kernels::Scratch<T> marked(values_only ? extents.outer * extents.extent : 0);
      if (values_only) kernels::mark_kinks(spectra_in<T>(buffers, extents), singular, marked.data());
      const T* diagonals = values_only ? marked.data() : buffers.in<T>(kValueGradients);
      write_diagonal_matrices(diagonals, extents, buffers.out<T>());
    };
  });
}

// In the derivative of a gradient, the upstream gradient of SpectralDiag is a perturbation of the factored matrix, in
// the basis of its vectors. By first-order perturbation theory, its diagonal is the change in the values. For a
// repeated value that holds only if the perturbation does not split it into distinct values. This gives NaN for each
// value that is split, and zero for the others.
Tensor nan_where_split(const Backward& b) {
  const Tensor perturbation = stop_gradient(b.upstream());
  const Spectrum spectrum = {.values = b.input(kValues),
                             .gradient = linalg::diag_part(perturbation),
                             .errors = b.input(kErrors),
                             .uses_values = false,
                             .magnitudes = norm(perturbation, {.axis = -2})};
  const Tensor transposed = linalg::matrix_transpose(perturbation);

  // Only NaN matters in these sums, and a NaN verdict makes its column's sum NaN.
  Tensor verdicts = reduce_sum(classify_gaps(perturbation + transposed, Gap::difference, spectrum), -2);
  if (b.attr<bool>("singular")) {
    verdicts += reduce_sum(classify_gaps(perturbation - transposed, Gap::sum, spectrum), -2);
    // A singular value has a kink at zero, like |x|. A loss that also uses the vectors may still be smooth, since one
    // of them changes sign there.
    if (b.attr<bool>("values_only")) {
      verdicts += linalg::diag_part(execute(b.op(), {spectrum.values, spectrum.gradient, spectrum.errors}, b.attrs()));
    }
  }
  return stop_gradient(verdicts) * 0;
}

/// Zeros whose derivative with respect to `values` is infinite where `mask` is true, and zero elsewhere. They are
/// sqrt(x - x), with the second x held constant.
Tensor zeros_without_derivative(const Tensor& mask, const Tensor& values) {
  return where(mask, sqrt(where(mask, values - stop_gradient(values), 1)), 0);
}

void spectral_diag_gradients(Backward& b) {
  if (!b.needs(kValueGradients)) return;
  Tensor zero_or_nan = nan_where_split(b);
  if (b.attr<bool>("values_only") && !b.needs(kValues)) {
    // With no gradient wanted for the values, this pass only transposes the first derivative, as `jvp` does. Unless the
    // loss has a kink, that derivative depends only on the total change in the copies of a repeated value, which is the
    // same in any basis. So the result is NaN only at kinks, and a split value spoils only the next derivative.
    const Tensor is_split = is_nan(zero_or_nan);
    const Tensor not_differentiable = zeros_without_derivative(is_split, b.input(kValues));
    zero_or_nan = not_differentiable + stop_gradient(linalg::diag_part(b.output())) * 0;
  }
  b.set(kValueGradients, linalg::diag_part(b.upstream()) + zero_or_nan);
}

Shape spectral_diag_shape(const OpCall& call) {
  const Shape values = values_shape(call);
  return joined({values, {values.dim(-1)}});
}

constexpr OpDef kSpectralDiag = spectrum_op("SpectralDiag")
                                    .attr("singular", false)
                                    .attr("values_only", false)
                                    .shape(spectral_diag_shape)
                                    .kernel(spectral_diag_kernel)
                                    .trait(Trait::maps_leading_axes)
                                    .gradients(kInput0 | kInput2 | kOutputs, spectral_diag_gradients);

// CoreMatrix is C = U^T A V. Its kernel writes diag(values), and only its gradient rule uses the other inputs.

// The positions of its inputs after kValues.
constexpr int kFactoredMatrix = 1;
constexpr int kLeftVectors = 2;
constexpr int kRightVectors = 3;

Shape core_shape(const OpCall& call) {
  const Shape& matrix = call.shape(kFactoredMatrix);
  const Shape batch = batch_shape(matrix);
  const Shape values = merge_shapes(call.shape(kValues), joined({batch, {diagonal_extent(matrix)}}));
  const int64_t count = values.dim(-1);

  // These are called only for their checks.
  merge_shapes(call.shape(kLeftVectors), joined({batch, {matrix.dim(-2), count}}));
  merge_shapes(call.shape(kRightVectors), joined({batch, {matrix.dim(-1), count}}));
  if (!call.attr<bool>("singular")) square_shape(matrix);
  return joined({values, {count}});
}

Kernel core_kernel(const OpCall& call) {
  const kernels::AroundAxis extents = around_axis(call.shape(kValues), -1);
  return visit_floating(call.dtype(kValues), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) { write_diagonal_matrices(buffers.in<T>(kValues), extents, buffers.out<T>()); };
  });
}

// dA = U dC V^T, dU = A V dC^T = U C dC^T, and dV = A^T U dC = V C^T dC.
void core_gradients(Backward& b) {
  const auto singular = b.attr<bool>("singular");
  const Tensor& values = b.input(kValues);
  const Tensor& u = b.input(kLeftVectors);
  const Tensor& v = b.input(kRightVectors);

  Tensor upstream = b.upstream();
  if (singular) {
    // DivideByGaps assumes a symmetric core, but at singular values of zero a perturbation can make it asymmetric. So
    // the gradient for those diagonal elements goes to the values instead, and the rule of Svd gives NaN if it matters.
    const double tiny = std::sqrt(epsilon_of(values.dtype()));
    const Tensor is_tiny = values <= tiny * reduce_max(stop_gradient(values), -1, {.keepdims = true});
    const Tensor values_gradient = where(is_tiny, linalg::diag_part(upstream), 0);
    b.set(kValues, values_gradient);
    upstream -= linalg::diag(values_gradient);
  }

  const Tensor matrix_gradient = matmul(matmul(u, upstream), v, {.transpose_b = true});
  if (singular) {
    b.set(kFactoredMatrix, matrix_gradient);
  } else {
    // `eigh` reads only the lower triangle.
    b.set(kFactoredMatrix, lower_with_half_diagonal(matrix_gradient + linalg::matrix_transpose(matrix_gradient)));
  }
  b.set(kLeftVectors, matmul(u, matmul(b.output(), upstream, {.transpose_b = true})));
  b.set(kRightVectors, matmul(v, matmul(b.output(), upstream, {.transpose_a = true})));
}

constexpr OpDef kCoreMatrix = OpDef("CoreMatrix")
                                  .input("values", "T")
                                  .input("matrix", "T")
                                  .input("u", "T")
                                  .input("v", "T")
                                  .output("core", "T")
                                  .attr("singular", false)
                                  .type("T", kFloating)
                                  .shape(core_shape)
                                  .kernel(core_kernel)
                                  .trait(Trait::maps_leading_axes)
                                  .gradients(kInput0 | kInput2 | reads_input(kRightVectors) | kOutputs, core_gradients);

// DivideByGaps solves the Sylvester equation X C + sign * C X = N. The core C is diagonal, so the kernel only computes
// X[i, j] = N[i, j] / (C[j, j] + sign * C[i, i]), but the gradient rule is that of the full equation. An element whose
// verdict is not positive takes the verdict itself, 0 or NaN.

// The positions of its inputs.
constexpr int kDividends = 0;
constexpr int kCore = 1;
constexpr int kVerdicts = 2;

Shape divide_shape(const OpCall& call) {
  const Shape core = square_shape(call.shape(kCore));
  const Shape numerators = merge_shapes(call.shape(kDividends), call.shape(kVerdicts));
  return quotients_shape(call, numerators, batch_shape(core), core.dim(-1));
}

Kernel divide_kernel(const OpCall& call) {
  const Shape& shape = call.shape(kDividends);
  const int64_t batches = batch_shape(shape).num_elements();
  const int64_t rows = shape[-2];
  const int64_t count = shape[-1];
  const auto sign = static_cast<int>(call.attr<int64_t>("sign"));
  return visit_floating(call.dtype(kDividends), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      const T* numerators = buffers.in<T>(kDividends);
      const T* verdicts = buffers.in<T>(kVerdicts);
      T* out = buffers.out<T>();
      for (int64_t batch = 0; batch < batches; ++batch) {
        const T* core = buffers.in<T>(kCore) + batch * count * count;
        const auto value = [&](int64_t index) { return core[index * count + index]; };
        for (int64_t i = 0; i < rows; ++i) {
          // With a sign of 0 there may be more rows than values.
          const T row_term = sign == 0 ? 0 : static_cast<T>(sign) * value(i);
          for (int64_t j = 0; j < count; ++j) {
            const int64_t at = (batch * rows + i) * count + j;
            out[at] = verdicts[at] > 0 ? numerators[at] / (value(j) + row_term) : verdicts[at];
          }
        }
      }
    };
  });
}

/// The verdicts for the next order of derivative. Each positive one goes down by one, and 1 becomes NaN.
Tensor verdicts_for_next_order(const Tensor& verdicts) {
  return where(verdicts == 1, std::numeric_limits<double>::quiet_NaN(), where(verdicts > 1, verdicts - 1, verdicts));
}

// Let Y solve the transposed equation Y C^T + sign * C^T Y = dX. Then dN = Y, and dC = -X^T Y - sign * Y X^T.
void divide_gradients(Backward& b) {
  // With no gradient wanted for the core, this pass only transposes the first derivative, as `jvp` does. That is not a
  // higher order, and loses no more digits.
  const Tensor verdicts = b.needs(kCore) ? verdicts_for_next_order(b.input(kVerdicts)) : b.input(kVerdicts);
  const Tensor y = execute(b.op(), {b.upstream(), linalg::matrix_transpose(b.input(kCore)), verdicts}, b.attrs());
  b.set(kDividends, y);
  if (!b.needs(kCore)) return;

  const Tensor& x = b.output();
  const auto sign = b.attr<int64_t>("sign");
  Tensor core_gradient = -matmul(x, y, {.transpose_a = true});
  if (sign != 0) core_gradient -= sign * matmul(y, x, {.transpose_b = true});
  b.set(kCore, core_gradient);
}

constexpr OpDef kDivideByGaps = OpDef("DivideByGaps")
                                    .input("numerators", "T")
                                    .input("core", "T")
                                    .input("verdicts", "T")
                                    .output("x", "T")
                                    .attr("sign", -1)
                                    .type("T", kFloating)
                                    .shape(divide_shape)
                                    .kernel(divide_kernel)
                                    .trait(Trait::maps_leading_axes)
                                    .gradients(kInput1 | kInput2 | kOutputs, divide_gradients);

}  // namespace

OpList spectral_gaps_ops() {
  static constexpr const OpDef* kOps[] = {&kClassifyGaps, &kSpectralDiag, &kCoreMatrix, &kDivideByGaps};
  return kOps;
}

// Each value is u^T A v, the sum of the terms u[j] * A[j, k] * v[k]. The estimate has two parts, each doubled for
// safety. One is how far LAPACK's value is from that sum. The other is the rounding of the terms themselves, whose
// errors add in quadrature.
Tensor rounding_errors(const Tensor& values, const Tensor& a, const Tensor& u, const Tensor& v) {
  const Tensor computed = stop_gradient(values);
  const Tensor left = stop_gradient(u);
  const Tensor right = stop_gradient(v);

  // Dividing the matrix by its largest value keeps its squares from overflowing or underflowing.
  const Tensor largest = reduce_max(abs(computed), -1, {.keepdims = true});
  const Tensor scaled = divide_no_nan(stop_gradient(a), expand_dims(largest, -1));

  const Tensor recomputed = largest * reduce_sum(left * matmul(scaled, right), -2);
  const Tensor norm_of_terms = largest * sqrt(reduce_sum(square(left) * matmul(square(scaled), square(right)), -2));
  return 2 * abs(recomputed - computed) + 2 * epsilon_of(values.dtype()) * norm_of_terms;
}

Tensor core_matrix(const Spectrum& spectrum, const Tensor& a, const Tensor& u, const Tensor& v) {
  return execute(kCoreMatrix, {spectrum.values, a, u, v}, {spectrum.singular});
}

Tensor divide_by_gaps(const Tensor& numerators, Gap gap, const Spectrum& spectrum) {
  return execute(kDivideByGaps, {numerators, spectrum.core, classify_gaps(numerators, gap, spectrum)},
                 {static_cast<int>(gap)});
}

Tensor diagonal_of_gradient(const Spectrum& spectrum) {
  const bool values_only = !spectrum.magnitudes.defined();
  return execute(kSpectralDiag, {spectrum.values, spectrum.gradient, spectrum.errors},
                 {spectrum.singular, values_only});
}

}  // namespace tapeflow
