#include "tapeflow/clip.hpp"

#include <cmath>

#include "kernels/sum_of_squares.hpp"
#include "lib/ops/gradient_sum.hpp"
#include "lib/ops/op.hpp"
#include "lib/ops/replicas.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"

namespace tapeflow {
namespace {

Kernel sum_of_squares_kernel(const OpCall& call) {
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [count = call.shape(0).num_elements()](Buffers buffers) {
      *buffers.out<double>() = kernels::sum_of_squares(buffers.in<T>(0), count);
    };
  });
}

constexpr OpDef kSumOfSquares =
    OpDef("SumOfSquares")
        .input("x", "T")
        .output("sum", float64)
        .type("T", kFloating)
        .shape([](const OpCall&) { return Shape(); })
        .kernel(sum_of_squares_kernel)
        .gradient(0, kInput0, [](const Backward& b) { return b.input(0) * cast(2 * b.upstream(), b.input_dtype(0)); });

Gradients with_distinct_rows(std::string_view caller, Gradients gradients) {
  require_reduced_gradients(caller);
  for (Gradient& gradient : gradients) make_rows_distinct(gradient);
  return gradients;
}

Tensor squared_norm(const Gradients& distinct) {
  Tensors sums;
  for (const Gradient& gradient : distinct) {
    if (gradient.connected()) sums.push_back(execute(kSumOfSquares, {values_of(gradient)}));
  }
  return sums.empty() ? zeros({}, float64) : add_n(sums);
}

void check_limit(std::string_view caller, double clip_norm) {
  if (!(clip_norm > 0) || !std::isfinite(clip_norm)) {
    fail("{}: clip_norm must be finite and above 0, not {}", caller, clip_norm);
  }
}

// The root comes last so that the derivative at zero is finite. The difference is NaN for an infinite norm, else 0.
Tensor shrinking_factor(const Tensor& squared, double clip_norm) {
  return 1 / sqrt(maximum(squared / clip_norm / clip_norm, 1)) + stop_gradient(squared - squared);
}

}  // namespace

OpList clip_ops() {
  static constexpr const OpDef* kOps[] = {&kSumOfSquares};
  return kOps;
}

Tensor global_norm(const Gradients& gradients) {
  DType dtype = float32;
  for (const Gradient& gradient : gradients) {
    if (gradient.connected() && values_of(gradient).dtype() == float64) dtype = float64;
  }
  return cast(sqrt(squared_norm(with_distinct_rows("global_norm", gradients))), dtype);
}

Gradients clip_by_global_norm(const Gradients& gradients, double clip_norm) {
  check_limit("clip_by_global_norm", clip_norm);
  const Gradients distinct = with_distinct_rows("clip_by_global_norm", gradients);
  const Tensor factor = shrinking_factor(squared_norm(distinct), clip_norm);
  return map_values(distinct, [&](const Tensor& values) { return values * cast(factor, values.dtype()); });
}

Tensor clip_by_norm(const Tensor& x, double clip_norm) {
  check_limit("clip_by_norm", clip_norm);
  return x * cast(shrinking_factor(execute(kSumOfSquares, {x}), clip_norm), x.dtype());
}

Gradients clip_by_norm(const Gradients& gradients, double clip_norm) {
  check_limit("clip_by_norm", clip_norm);
  return map_values(with_distinct_rows("clip_by_norm", gradients),
                    [&](const Tensor& values) { return clip_by_norm(values, clip_norm); });
}

Gradients clip_by_value(const Gradients& gradients, double clip_value_min, double clip_value_max) {
  if (!(clip_value_min <= clip_value_max)) {
    fail("clip_by_value: no number lies from {} to {}", clip_value_min, clip_value_max);
  }
  Gradients distinct = with_distinct_rows("clip_by_value", gradients);
  for (Gradient& gradient : distinct) {
    if (gradient.is_sparse() && (clip_value_min > 0 || clip_value_max < 0)) {
      gradient = connected_when(GradientAccess::condition(gradient), gradient.dense());
    }
  }
  return map_values(distinct,
                    [&](const Tensor& values) { return clip_by_value(values, clip_value_min, clip_value_max); });
}

}  // namespace tapeflow
