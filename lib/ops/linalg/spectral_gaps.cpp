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

// The inputs of SpectralDiag and ClassifyGaps. Only the second has the last two.
enum : uint8_t { kValues, kValueGradients, kErrors, kNumerators, kMagnitudes };

constexpr OpDef spectrum_op(std::string_view name) {
  return OpDef(name)
      .input("values", "T")
      .input("value_gradients", "T")
      .input("errors", "T")
      .output("output", "T")
      .type("T", kFloating);
}

double epsilon_of(DType dtype) {
  return visit_floating(dtype, []<class T>() -> double { return std::numeric_limits<T>::epsilon(); });
}

Shape values_shape(const OpCall& call) {
  if (call.shape(kValues).rank() == 0) fail("the values must be a vector or a batch of them, not a scalar");
  return merge_shapes(merge_shapes(call.shape(kValues), call.shape(kValueGradients)), call.shape(kErrors));
}

template <class T>
kernels::Spectra<T> spectra_in(Buffers buffers, const kernels::AroundAxis& extents) {
  return {extents.outer, extents.extent, buffers.in<T>(kValues), buffers.in<T>(kValueGradients),
          buffers.in<T>(kErrors)};
}

// The shape of the numerators, which are square unless they are divided by the values themselves.
Shape quotients_shape(const OpCall& call, const Shape& numerators, const Shape& batch, int64_t count) {
  const auto sign = call.attr<int64_t>("sign");
  if (sign < -1 || sign > 1) fail("the sign is {}, but must be -1, 0 or 1", sign);
  return merge_shapes(numerators, joined({batch, {sign == 0 ? kUnknown : count, count}}));
}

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
      kernels::classify_gaps<T>(spectra_in<T>(buffers, extents),
                                {sign, rows, buffers.in<T>(kNumerators), buffers.in<T>(kMagnitudes), uses_values},
                                buffers.out<T>());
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
                                    .trait(Trait::no_derivative);

Tensor classify_gaps(const Tensor& numerators, Gap gap, const Spectrum& spectrum) {
  return execute(kClassifyGaps, {spectrum.values, spectrum.gradient, spectrum.errors, numerators, spectrum.magnitudes},
                 {static_cast<int>(gap), spectrum.uses_values});
}

template <class T>
void write_diagonal_matrices(const T* diagonals, const kernels::AroundAxis& extents, T* out) {
  const int64_t count = extents.extent;
  std::fill_n(out, extents.outer * count * count, T{0});
  for (int64_t row = 0; row < extents.outer * count; ++row) out[row * count + row % count] = diagonals[row];
}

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

// The upstream is a change of the factored matrix, in the basis of its vectors, and the diagonal is how the values
// follow. That holds of a repeated value only if the change does not split it.
Tensor nan_where_split(const Backward& b) {
  const Tensor change = stop_gradient(b.upstream());
  const Spectrum spectrum = {.values = b.input(kValues),
                             .gradient = linalg::diag_part(change),
                             .errors = b.input(kErrors),
                             .uses_values = false,
                             .magnitudes = norm(change, {.axis = -2})};
  const Tensor transposed = linalg::matrix_transpose(change);
  Tensor verdicts = reduce_sum(classify_gaps(change + transposed, Gap::difference, spectrum), -2);
  if (b.attr<bool>("singular")) {
    verdicts += reduce_sum(classify_gaps(change - transposed, Gap::sum, spectrum), -2);
    // Alone, a singular value of zero has a kink. Together with its vectors, whose sign flips there, it may be smooth.
    if (b.attr<bool>("values_only")) {
      verdicts += linalg::diag_part(execute(b.op(), {spectrum.values, spectrum.gradient, spectrum.errors}, b.attrs()));
    }
  }
  return stop_gradient(verdicts) * 0;  // Zero, unless a verdict is NaN.
}

void spectral_diag_gradients(Backward& b) {
  if (!b.needs(kValueGradients)) return;
  Tensor marks = nan_where_split(b);
  if (b.attr<bool>("values_only") && !b.needs(kValues)) {
    // This only transposes the first derivative, as `jvp` does. Without a kink only the sum over repeated values
    // counts, and that is right in any basis. The square root of zero adds nothing, but spoils the next order.
    const Tensor is_split = is_nan(marks);
    const Tensor& values = b.input(kValues);
    const Tensor no_derivative = where(is_split, sqrt(where(is_split, values - stop_gradient(values), 1)), 0);
    marks = no_derivative + stop_gradient(linalg::diag_part(b.output())) * 0;
  }
  b.set(kValueGradients, linalg::diag_part(b.upstream()) + marks);
}

constexpr OpDef kSpectralDiag = spectrum_op("SpectralDiag")
                                    .attr("singular", false)
                                    .attr("values_only", false)
                                    .shape([](const OpCall& call) {
                                      const Shape values = values_shape(call);
                                      return joined({values, {values.dim(-1)}});
                                    })
                                    .kernel(spectral_diag_kernel)
                                    .gradients(kInput0 | kInput2 | kOutputs, spectral_diag_gradients);

Shape core_shape(const OpCall& call) {
  const Shape batch = batch_shape(call.shape(1));
  const Shape values = merge_shapes(call.shape(0), joined({batch, {diagonal_extent(call.shape(1))}}));
  merge_shapes(call.shape(2), joined({batch, {call.shape(1).dim(-2), values.dim(-1)}}));
  merge_shapes(call.shape(3), joined({batch, {call.shape(1).dim(-1), values.dim(-1)}}));
  if (!call.attr<bool>("singular")) square_shape(call.shape(1));
  return joined({values, {values.dim(-1)}});
}

Kernel core_kernel(const OpCall& call) {
  return visit_floating(call.dtype(0), [extents = around_axis(call.shape(0), -1)]<class T>() -> Kernel {
    return [=](Buffers buffers) { write_diagonal_matrices(buffers.in<T>(0), extents, buffers.out<T>()); };
  });
}

// The gradient of transpose(u) * a * v, with a * v = u * core and transpose(a) * u = v * transpose(core).
void core_gradients(Backward& b) {
  const auto singular = b.attr<bool>("singular");
  const Tensor &values = b.input(0), &u = b.input(2), &v = b.input(3);
  Tensor upstream = b.upstream();
  if (singular) {
    // `DivideByGaps` assumes a symmetric core, which it need not stay at singular values of zero. Their part goes to
    // the values instead, so that the factorisation's own rule gives NaN if it matters.
    const double tiny = std::sqrt(epsilon_of(values.dtype()));
    const Tensor is_tiny = values <= tiny * reduce_max(stop_gradient(values), -1, {.keepdims = true});
    const Tensor of_values = where(is_tiny, linalg::diag_part(upstream), 0);
    b.set(0, of_values);
    upstream -= linalg::diag(of_values);
  }
  const Tensor of_matrix = matmul(matmul(u, upstream), v, {.transpose_b = true});
  b.set(1, singular ? of_matrix : lower_with_half_diagonal(of_matrix + linalg::matrix_transpose(of_matrix)));
  b.set(2, matmul(u, matmul(b.output(), upstream, {.transpose_b = true})));
  b.set(3, matmul(v, matmul(b.output(), upstream, {.transpose_a = true})));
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
                                  .gradients(kInput0 | kInput2 | reads_input(3) | kOutputs, core_gradients);

Shape divide_shape(const OpCall& call) {
  const Shape core = square_shape(call.shape(1));
  return quotients_shape(call, merge_shapes(call.shape(0), call.shape(2)), batch_shape(core), core.dim(-1));
}

Kernel divide_kernel(const OpCall& call) {
  const int64_t batches = batch_shape(call.shape(0)).num_elements();
  const int64_t rows = call.shape(0)[-2], count = call.shape(0)[-1];
  const auto sign = static_cast<int>(call.attr<int64_t>("sign"));
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      for (int64_t row = 0; row < batches * rows; ++row) {
        const T* core = buffers.in<T>(1) + row / rows * count * count;
        const T other = sign == 0 ? 0 : static_cast<T>(sign) * core[row % rows * (count + 1)];
        for (int64_t j = 0; j < count; ++j) {
          const int64_t place = row * count + j;
          const T verdict = buffers.in<T>(2)[place];
          buffers.out<T>()[place] = verdict > 0 ? buffers.in<T>(0)[place] / (core[j * (count + 1)] + other) : verdict;
        }
      }
    };
  });
}

// The verdicts for a derivative of the next order.
Tensor one_order_spent(const Tensor& verdicts) {
  return where(verdicts == 1, std::numeric_limits<double>::quiet_NaN(), where(verdicts > 1, verdicts - 1, verdicts));
}

void divide_gradients(Backward& b) {
  // Without the core this only transposes the first derivative, as `jvp` does.
  const Tensor verdicts = b.needs(1) ? one_order_spent(b.input(2)) : b.input(2);
  const Tensor solved = execute(b.op(), {b.upstream(), linalg::matrix_transpose(b.input(1)), verdicts}, b.attrs());
  b.set(0, solved);
  if (!b.needs(1)) return;
  Tensor of_core = -matmul(b.output(), solved, {.transpose_a = true});
  if (const auto sign = b.attr<int64_t>("sign"); sign != 0) {
    of_core -= sign * matmul(solved, b.output(), {.transpose_b = true});
  }
  b.set(1, of_core);
}

/// Solves the Sylvester equation x * core + sign * core * x = numerators, for a diagonal core, in the elements whose
/// verdict from `ClassifyGaps` is positive. The others take their verdict, 0 or NaN.
constexpr OpDef kDivideByGaps = OpDef("DivideByGaps")
                                    .input("numerators", "T")
                                    .input("core", "T")
                                    .input("verdicts", "T")
                                    .output("x", "T")
                                    .attr("sign", -1)
                                    .type("T", kFloating)
                                    .shape(divide_shape)
                                    .kernel(divide_kernel)
                                    .gradients(kInput1 | kInput2 | kOutputs, divide_gradients);

}  // namespace

OpList spectral_gaps_ops() {
  static constexpr const OpDef* kOps[] = {&kClassifyGaps, &kSpectralDiag, &kCoreMatrix, &kDivideByGaps};
  return kOps;
}

Tensor errors_of(const Tensor& values, const Tensor& a, const Tensor& u, const Tensor& v) {
  const Tensor computed = stop_gradient(values), left = stop_gradient(u), right = stop_gradient(v);
  const Tensor unit = reduce_max(abs(computed), -1, {.keepdims = true});  // Keeps the squares in range.
  const Tensor scaled = divide_no_nan(stop_gradient(a), expand_dims(unit, -1));
  // A value is the sum of u[j] * a[j, k] * v[k]. Summing it again shows LAPACK's error, and the terms' own rounding
  // errors add in squares.
  const Tensor summed_again = unit * reduce_sum(left * matmul(scaled, right), -2);
  const Tensor size_of_terms = unit * sqrt(reduce_sum(square(left) * matmul(square(scaled), square(right)), -2));
  return 2 * abs(summed_again - computed) + 2 * epsilon_of(values.dtype()) * size_of_terms;
}

Tensor core_matrix(const Spectrum& spectrum, const Tensor& a, const Tensor& u, const Tensor& v) {
  return execute(kCoreMatrix, {spectrum.values, a, u, v}, {spectrum.singular});
}

Tensor divide_by_gaps(const Tensor& numerators, Gap gap, const Spectrum& spectrum) {
  return execute(kDivideByGaps, {numerators, spectrum.core, classify_gaps(numerators, gap, spectrum)},
                 {static_cast<int>(gap)});
}

Tensor diagonal_of_gradient(const Spectrum& spectrum) {
  return execute(kSpectralDiag, {spectrum.values, spectrum.gradient, spectrum.errors},
                 {spectrum.singular, !spectrum.magnitudes.defined()});
}

}  // namespace tapeflow
