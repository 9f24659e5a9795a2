// Clipping gradients by norm or by value, and their global norm.
#include "tapeflow/train/clip.hpp"

#include <cmath>
#include <limits>

#include "kernels/elementwise/elementwise.hpp"
#include "kernels/reduce/norm.hpp"
#include "kernels/runtime/parallel.hpp"
#include "lib/core/loops.hpp"
#include "lib/ops/reduce/norm.hpp"
#include "lib/ops/support/gradient_sum.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/train/replicas.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

Shape global_norm_shape(const OpCall& call) {
  for (int input = 0; input < call.num_inputs(); ++input) {
    if (!is_floating(call.dtype(input))) fail("tensor {} is {}; cast it to a floating dtype", input, call.dtype(input));
  }
  return {};
}

/// The norm of two parts together, given the norm of each.
double combine_norms(double a, double b) {
  // The sum propagates NaN, whereas std::hypot of an infinity and a NaN is infinite.
  return std::isfinite(a) && std::isfinite(b) ? std::hypot(a, b) : a + b;
}

Kernel global_norm_kernel(const OpCall& call) {
  struct Part {
    DType dtype;
    int64_t size;
  };
  std::vector<Part> parts;
  parts.reserve(call.num_inputs());
  for (int input = 0; input < call.num_inputs(); ++input) {
    parts.push_back({.dtype = call.dtype(input), .size = call.shape(input).num_elements()});
  }

  return [parts = std::move(parts)](Buffers buffers) {
    double total = 0;
    for (int input = 0; input < std::ssize(parts); ++input) {
      const Part& part = parts[input];
      const double norm = visit_floating(
          part.dtype, [&]<class T>() { return kernels::euclidean_norm(buffers.in<T>(input), part.size); });
      total = combine_norms(total, norm);
    }
    *buffers.out<double>() = total;
  };
}

void global_norm_gradients(Backward& b) {
  // Dividing by a norm that overflowed would give a gradient of zeros. Infinity times 0 turns such a norm into NaN.
  const Tensor length = b.output() + b.output() * 0;
  for (int input = 0; input < b.num_inputs(); ++input) {
    if (!b.needs(input)) continue;
    const Tensor direction = divide_no_nan(cast(b.input(input), float64), length);
    b.set(input, cast(chain_through_norm(direction, b.upstream(), b.output()), b.input_dtype(input)));
  }
}

constexpr OpDef kGlobalNorm = OpDef("GlobalNorm")
                                  .inputs("inputs", "T")
                                  .output("norm", float64)
                                  .attr("T", AttrKind::type_list)
                                  .at_least(1)
                                  .shape(global_norm_shape)
                                  .kernel(global_norm_kernel)
                                  .gradients(kInputs | kOutputs, global_norm_gradients);

Shape clip_to_norm_shape(const OpCall& call) {
  require_rank(call, 1, 0, "the norm");
  const auto limit = call.attr<double>("limit");
  if (!(limit > 0) || std::isinf(limit)) fail("the limit is {}, but must be finite and above 0", limit);
  return call.shape(0);
}

Kernel clip_to_norm_kernel(const OpCall& call) {
  const auto limit = call.attr<double>("limit");
  const int64_t count = call.shape(0).num_elements();
  const kernels::Loop multiply = loop_for(kernels::multiply(), call.dtype(0));
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      const T* x = buffers.in<T>(0);
      T* out = buffers.out<T>();
      const double norm = *buffers.in<double>(1);
      const T factor =
          std::isfinite(norm) ? static_cast<T>(limit / std::max(norm, limit)) : std::numeric_limits<T>::quiet_NaN();
      if (factor < std::numeric_limits<T>::min()) {
        // The factor underflows in T although the results may not, so scale each element in double.
        for (int64_t i = 0; i < count; ++i) out[i] = static_cast<T>(x[i] / norm * limit);
        return;
      }

      kernels::parallel_for(count, /*cost=*/1, [&](int64_t begin, int64_t end) {
        const kernels::LoopInput operands[] = {{.data = x + begin, .row_stride = 0, .repeated = false},
                                               {.data = &factor, .row_stride = 0, .repeated = true}};
        multiply(operands, out + begin, /*out_stride=*/0, /*rows=*/1, /*columns=*/end - begin);
      });
    };
  });
}

// For a fixed norm the op is a scaling, so the upstream gradient is scaled in the same way.
Tensor gradient_of_x(const Backward& b) { return execute(b.op(), {b.upstream(), b.input(1)}, b.attrs()); }

// Above the limit y = x * limit / norm, so dy/dnorm = -y / norm. Below it, y does not depend on the norm.
Tensor gradient_of_norm(const Backward& b) {
  const auto limit = b.attr<double>("limit");
  const Tensor& norm = b.input(1);
  return where(norm > limit, -cast(reduce_sum(b.upstream() * b.output()), float64) / maximum(norm, limit), 0);
}

/// x * min(1, limit / norm), or NaN if the norm is not finite.
constexpr OpDef kClipToNorm = OpDef("ClipToNorm")
                                  .input("x", "T")
                                  .input("norm", float64)
                                  .output("y", "T")
                                  .attr("limit", 1.0)
                                  .type("T", kFloating)
                                  .shape(clip_to_norm_shape)
                                  .kernel(clip_to_norm_kernel)
                                  .gradient(0, kInput1, gradient_of_x)
                                  .gradient(1, kInput1 | kOutputs, gradient_of_norm);

/// Prepares gradients for clipping. A row that is split over several entries must be clipped as their sum.
Gradients with_distinct_rows(std::string_view caller, Gradients gradients) {
  require_reduced_gradients(caller);
  for (Gradient& gradient : gradients) make_rows_distinct(gradient);
  return gradients;
}

Tensor joint_norm(const Gradients& distinct) {
  std::vector<Input> values;
  for (const Gradient& gradient : distinct) {
    if (gradient.connected()) values.emplace_back(values_of(gradient));
  }
  return values.empty() ? zeros({}, float64) : execute(kGlobalNorm, values);
}

void check_limit(std::string_view caller, double clip_norm) {
  if (!(clip_norm > 0)) fail("{}: clip_norm must be above 0, not {}", caller, clip_norm);
}

}  // namespace

OpList clip_ops() {
  static constexpr const OpDef* kOps[] = {&kGlobalNorm, &kClipToNorm};
  return kOps;
}

Tensor global_norm(const Gradients& gradients) {
  // The op computes in float64. The result is float64 if any gradient is, and otherwise float32. The op throws for a
  // gradient that is not floating.
  DType dtype = float32;
  for (const Gradient& gradient : gradients) {
    if (gradient.connected() && values_of(gradient).dtype() == float64) dtype = float64;
  }
  return cast(joint_norm(with_distinct_rows("global_norm", gradients)), dtype);
}

Gradients clip_by_global_norm(const Gradients& gradients, double clip_norm) {
  check_limit("clip_by_global_norm", clip_norm);
  Gradients distinct = with_distinct_rows("clip_by_global_norm", gradients);
  if (std::isinf(clip_norm)) return distinct;
  const Tensor norm = joint_norm(distinct);
  return map_values(distinct, [&](const Tensor& values) { return execute(kClipToNorm, {values, norm}, {clip_norm}); });
}

Tensor clip_by_norm(const Tensor& x, double clip_norm) {
  check_limit("clip_by_norm", clip_norm);
  require_floating("clip_by_norm", x);
  if (std::isinf(clip_norm)) return identity(x);
  return execute(kClipToNorm, {x, execute(kGlobalNorm, {x})}, {clip_norm});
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
  // If the range excludes zero, clipping also changes the rows that a sparse gradient leaves out.
  const bool excludes_zero = clip_value_min > 0 || clip_value_max < 0;
  for (Gradient& gradient : distinct) {
    if (gradient.is_sparse() && excludes_zero) {
      gradient = connected_when(GradientAccess::condition(gradient), gradient.dense());
    }
  }
  return map_values(distinct,
                    [&](const Tensor& values) { return clip_by_value(values, clip_value_min, clip_value_max); });
}

}  // namespace tapeflow
