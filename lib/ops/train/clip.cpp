// Clipping gradients by norm or by value, and their global norm.
#include "tapeflow/train/clip.hpp"

#include <cmath>
#include <limits>

#include "kernels/elementwise/elementwise.hpp"
#include "kernels/reduce/norm.hpp"
#include "kernels/runtime/parallel.hpp"
#include "lib/core/loops.hpp"
#include "lib/ops/reduce/norm.hpp"
#include "lib/ops/reduce/reduction_forms.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/gradient_sum.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/train/replicas.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

// The work of starting on a tensor, however small, in the units of parallel.hpp.
constexpr int64_t kPartCost = 64;

Shape global_norm_shape(const OpCall& call) {
  const auto batch_dims = call.attr<int64_t>("batch_dims");
  for (int input = 0; input < call.num_inputs(); ++input) {
    if (!is_floating(call.dtype(input))) fail("tensor {} is {}; cast it to a floating dtype", input, call.dtype(input));
    if (call.shape(input).rank() < batch_dims) {
      fail("tensor {} has shape {}, but batch_dims is {}", input, call.shape(input), batch_dims);
    }
  }

  Shape batch = unknown_shape(batch_dims);
  for (int input = 0; input < call.num_inputs(); ++input) {
    batch = merge_shapes(batch, sub_shape(call.shape(input), 0, batch.rank()), "the batch shapes");
  }
  return batch;
}

/// The norm of two parts together, given the norm of each.
double combine_norms(double a, double b) {
  // The sum propagates NaN, whereas std::hypot of an infinity and a NaN is infinite.
  return std::isfinite(a) && std::isfinite(b) ? std::hypot(a, b) : a + b;
}

/// What one input adds to one norm.
struct Part {
  DType dtype;
  int64_t size;
};

double norm_of_parts(const std::vector<Part>& parts, Buffers buffers, int64_t example) {
  double total = 0;
  for (int input = 0; input < std::ssize(parts); ++input) {
    const Part& part = parts[input];
    const double norm = visit_floating(part.dtype, [&]<class T>() {
      return kernels::euclidean_norm(buffers.in<T>(input) + example * part.size, part.size);
    });
    total = combine_norms(total, norm);
  }
  return total;
}

Kernel global_norm_kernel(const OpCall& call) {
  const int64_t norms = call.output_shape().num_elements();
  int64_t cost = 0;
  std::vector<Part> parts;
  parts.reserve(call.num_inputs());
  for (int input = 0; input < call.num_inputs(); ++input) {
    parts.push_back({.dtype = call.dtype(input), .size = call.shape(input).num_elements() / norms});
    cost += kPartCost + parts.back().size;
  }

  return [parts = std::move(parts), norms, cost](Buffers buffers) {
    kernels::parallel_for(norms, cost, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) buffers.out<double>()[i] = norm_of_parts(parts, buffers, i);
    });
  };
}

void global_norm_gradients(Backward& b) {
  // Dividing by a norm that overflowed would give a gradient of zeros. Infinity times 0 turns such a norm into NaN.
  const Tensor length = b.output() + b.output() * 0;
  for (int input = 0; input < b.num_inputs(); ++input) {
    if (!b.needs(input)) continue;
    const int rank = length.rank() == 0 ? 0 : b.input_shape(input).rank();  // A scalar broadcasts as it is.
    const Tensor direction = divide_no_nan(cast(b.input(input), float64), with_trailing_axes(length, rank));
    const Tensor gradient =
        chain_through_norm(direction, with_trailing_axes(b.upstream(), rank), with_trailing_axes(b.output(), rank));
    b.set(input, cast(gradient, b.input_dtype(input)));
  }
}

void global_norm_form(ScalarCall& call) {
  if (!call.is_exported() || call.attr<int64_t>("batch_dims") != 0) return call.decline();
  const Elements norms = call.temporary(float64, {call.num_inputs()});
  for (int input = 0; input < call.num_inputs(); ++input) {
    const auto [sum, scale] = scaled_squares_of(all_terms_of(call, input));
    norms.set({input}, sqrt(cast(sum, float64)) / cast(scale, float64));
  }
  const auto [sum, scale] = scaled_squares_of(row_of(call, norms, {}));
  call.output().set({}, sqrt(sum) / scale);
}

Tensors batch_global_norm(const BatchedCall& call) {
  if (!has_room_for_batch(call)) return call.in_loop();
  Tensors inputs;
  for (int input = 0; input < call.num_inputs(); ++input) inputs.push_back(call.batched_input(input));
  return execute_all(call.op(), inputs_of(inputs), {call.attr<int64_t>("batch_dims") + 1});
}

/// The 2-norm of all inputs together. There is one for each position along their first `batch_dims` axes.
constexpr OpDef kGlobalNorm = OpDef("GlobalNorm")
                                  .inputs("inputs", "T")
                                  .output("norm", float64)
                                  .attr("T", AttrKind::type_list)
                                  .at_least(1)
                                  .attr("batch_dims", 0)
                                  .at_least(0)
                                  .shape(global_norm_shape)
                                  .kernel(global_norm_kernel)
                                  .scalar_form(global_norm_form)
                                  .batching(batch_global_norm)
                                  .gradients(kInputs | kOutputs, global_norm_gradients);

Shape clip_to_norm_shape(const OpCall& call) {
  const Shape& norm = call.shape(1);
  if (!sub_shape(call.shape(0), 0, norm.rank()).is_compatible_with(norm)) {
    fail("the shape {} of the norm must be the start of the tensor's shape {}", norm, call.shape(0));
  }
  const auto limit = call.attr<double>("limit");
  if (!(limit > 0) || std::isinf(limit)) fail("the limit is {}, but must be finite and above 0", limit);
  return call.shape(0);
}

template <class T>
void clip_to_norm(kernels::Loop multiply, const T* x, int64_t count, double norm, double limit, T* out) {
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
}

Kernel clip_to_norm_kernel(const OpCall& call) {
  const auto limit = call.attr<double>("limit");
  const int64_t norms = call.shape(1).num_elements();
  const int64_t size = call.shape(0).num_elements() / norms;
  const kernels::Loop multiply = loop_for(kernels::multiply(), call.dtype(0));
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      kernels::parallel_for(norms, kPartCost + size, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          const double norm = buffers.in<double>(1)[i];
          clip_to_norm(multiply, buffers.in<T>(0) + i * size, size, norm, limit, buffers.out<T>() + i * size);
        }
      });
    };
  });
}

void clip_to_norm_form(ScalarCall& call) {
  if (!call.is_exported()) return call.decline();
  const auto limit = call.attr<double>("limit");
  const Elements norms = call.input(1).flat();
  const Shape rows{norms.shape()[0], call.shape(0).num_elements() / norms.shape()[0]};
  call.for_each(rows, [&](const Indices& at) {
    const Scalar norm = norms({at[0]});
    const Scalar nan = norm.like(std::numeric_limits<double>::quiet_NaN());
    const Scalar factor = where(is_finite(norm), limit / maximum(norm, norm.like(limit)), nan);
    call.output().as(rows).set(at, cast(cast(call.input(0).as(rows)(at), float64) * factor, call.dtype(0)));
  });
}

// For a fixed norm the op is a scaling, so the upstream gradient is scaled in the same way.
Tensor gradient_of_x(const Backward& b) { return execute(b.op(), {b.upstream(), b.input(1)}, b.attrs()); }

// Above the limit y = x * limit / norm, so dy/dnorm = -y / norm. Below it, y does not depend on the norm.
Tensor gradient_of_norm(const Backward& b) {
  const auto limit = b.attr<double>("limit");
  const Tensor& norm = b.input(1);
  const Tensor along_y = reduce_sum(b.upstream() * b.output(), axes_between(norm.rank(), b.output().rank()));
  return where(norm > limit, -cast(along_y, float64) / maximum(norm, limit), 0);
}

/// x * min(1, limit / norm), or NaN if the norm is not finite. Several norms apply along the first axes of x.
constexpr OpDef kClipToNorm = OpDef("ClipToNorm")
                                  .input("x", "T")
                                  .input("norm", float64)
                                  .output("y", "T")
                                  .attr("limit", 1.0)
                                  .type("T", kFloating)
                                  .trait(Trait::maps_leading_axes)
                                  .shape(clip_to_norm_shape)
                                  .kernel(clip_to_norm_kernel)
                                  .scalar_form(clip_to_norm_form)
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
  return values.empty() ? zeros({}, float64) : execute(kGlobalNorm, values, {/*batch_dims=*/0});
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
  return execute(kClipToNorm, {x, execute(kGlobalNorm, {x}, {/*batch_dims=*/0})}, {clip_norm});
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
