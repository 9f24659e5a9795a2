// Vector norms over axes.
#include "lib/ops/reduce/norm.hpp"

#include <cmath>
#include <limits>

#include "kernels/reduce/norm.hpp"
#include "kernels/reduce/sum_of_squares.hpp"
#include "lib/dispatch/elementwise.hpp"
#include "lib/dispatch/forwarding.hpp"
#include "lib/ops/reduce/reduction.hpp"
#include "lib/ops/reduce/reduction_forms.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/statistics.hpp"

namespace tapeflow {
namespace {

Shape guard_shape(const OpCall& call) {
  if (!broadcast_inputs(call).is_compatible_with(call.shape(0))) {
    fail("the slope {} and the norm {} must broadcast to the gradient {}", call.shape(1), call.shape(2), call.shape(0));
  }
  return call.shape(0);
}

Tensor nan_where(const Tensor& condition, const Tensor& like) {
  return where(condition, std::numeric_limits<double>::quiet_NaN(), zeros_like(like));
}

Tensor mark_gradient(const Backward& b) { return b.upstream() * nan_where(b.input(1), b.upstream()); }

Shape mark_shape(const OpCall& call) { return merge_shapes(merge_shapes(call.shape(0), call.shape(1)), call.shape(2)); }

/// Gives `values`, which it treats as a function of `slope` whose derivative is NaN where `is_lost` holds.
constexpr OpDef kMarkLostDerivative =
    evaluated_by(forward_last_inputs, OpDef("MarkLostDerivative"))
        .input("slope", "T")
        .input("is_lost", boolean)
        .input("values", "T")
        .output("output", "T")
        .type("T", kFloating)
        .trait(Trait::maps_leading_axes)
        .shape(mark_shape)
        .gradient(0, kNothing, mark_gradient)
        .gradient(2, kNothing, [](const Backward& b) { return b.upstream(); })
        .decomposition([](const FusedCall& call) { return Tensors{identity(call.input(2))}; });

// At zero, a norm's derivative is 0 only by convention. If the norm's upstream gradient, `loss_slope`, is 0 there too,
// as it is for square(norm(x)), the loss may well be smooth, and the convention would lose its second derivative. So at
// such points this rule gives `loss_slope` a gradient of NaN. The NaN reaches the result only if `loss_slope` depends
// on x, which is when the result would have been wrong.
void guard_gradients(Backward& b) {
  b.set(0, b.upstream());
  if (!b.needs(1)) return;

  const Tensor& loss_slope = b.input(1);
  const Tensor& length = b.input(2);
  const Tensor is_lost = (length == 0) & ((loss_slope == 0) | is_nan(loss_slope)) & (b.upstream() != 0);
  if (b.needs(2)) {
    b.set(1, nan_where(is_lost, loss_slope));
  } else {
    // The norm is not being differentiated, so this pass only transposes another, as `jvp` does. If that one took a
    // second derivative, the slope holds the NaN from above. Otherwise nothing is lost yet, and the mark adds zero now,
    // and NaN to any derivative taken later.
    const Tensor slope = broadcast_to(loss_slope, dims_of(is_lost));
    b.set(1, execute(kMarkLostDerivative, {slope, is_lost, nan_where(is_lost & is_nan(slope), slope)}));
  }
}

Tensors decompose_guard(const FusedCall& call) { return {identity(call.input(0))}; }

/// The identity on `gradient`, the gradient of a norm's input. It exists for its gradient rule, which guards second
/// derivatives at a norm of zero. `loss_slope` is the norm's upstream gradient.
constexpr OpDef kGuardNormGradient = OpDef("GuardNormGradient")
                                         .input("gradient", "T")
                                         .input("loss_slope", "T")
                                         .input("norm", "T")
                                         .output("output", "T")
                                         .type("T", kFloating)
                                         .trait(Trait::aliases_input)
                                         .trait(Trait::broadcasts)
                                         .trait(Trait::elementwise)
                                         .shape(guard_shape)
                                         .batching(batch_by_broadcasting_to_first)
                                         .gradients(kInput1 | kInput2, guard_gradients)
                                         .decomposition(decompose_guard);

Shape norm_shape(const OpCall& call) {
  const auto ord = call.attr<double>("ord");
  if (!(ord >= 1) || std::isinf(ord)) fail("ord is {}, but must be finite and at least 1", ord);
  return reduced_shape(call);
}

Kernel norm_kernel(const OpCall& call) {
  const kernels::Norm shape = {
      .reduction = reduction_of(call), .ord = call.attr<double>("ord"), .average = call.attr<bool>("average")};
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) { kernels::norm(shape, buffers.in<T>(0), buffers.out<T>()); };
  });
}

void norm_form(ScalarCall& call) {
  const auto ord = call.attr<double>("ord");
  const bool averages = call.attr<bool>("average");
  if (ord != 2) return call.decline();
  reduction_form(call, [&](const Terms& terms) {
    const auto [sum, scale] = scaled_squares_of(terms);
    return sqrt(averages ? sum / static_cast<double>(terms.count()) : sum) / scale;
  });
}

// x / norm. Dividing by a norm that overflowed would silently give zeros, so `length * 0` turns an infinity into NaN.
Tensor two_norm_derivative(const Tensor& x, const Tensor& length) { return divide_no_nan(x, length + length * 0); }

// sign(x) * (|x| / norm)^(ord - 1). A high power would magnify the rounding error of the op's output, so this sums the
// powers again.
Tensor power_norm_derivative(const Backward& b) {
  const auto ord = b.attr<double>("ord");
  const Tensor& axes = b.input(1);
  // The derivative is the same for any positive multiple of x, so the divisor needs no gradient.
  const Tensor largest = reduce_max(abs(stop_gradient(b.input(0))), axes, {.keepdims = true});
  const Tensor is_zero = largest == 0;
  const Tensor scaled = where(is_zero, 1, divide_no_nan(b.input(0), largest));

  // For an even `ord` the norm is smooth where an element is zero, so avoid `sign` and `abs`, which are not.
  const Tensor powers = std::fmod(ord, 2) == 0 ? pow(scaled, ord - 1) : sign(scaled) * pow(abs(scaled), ord - 1);
  const auto reduce = b.attr<bool>("average") ? reduce_mean : reduce_sum;
  const Tensor total = reduce(powers * scaled, axes, {.keepdims = true});
  return powers * where(is_zero, 0, pow(total, 1 / ord - 1));
}

Tensor norm_gradient(const Backward& b) {
  const Tensor upstream = with_reduced_axes(b, b.attr<bool>("average") ? upstream_per_term(b) : b.upstream());
  const Tensor length = with_reduced_axes(b, b.output());
  const bool is_two_norm = b.attr<double>("ord") == 2;
  const Tensor derivative = is_two_norm ? two_norm_derivative(b.input(0), length) : power_norm_derivative(b);
  return chain_through_norm(derivative, upstream, length);
}

// The largest magnitude along the axes, or 1 if that is zero or not finite. The decompositions divide by it first, so
// that no power overflows or underflows.
Tensor unit_along(const Tensor& x, const Tensor& axes) {
  const Tensor largest = reduce_max(abs(stop_gradient(x)), axes, {.keepdims = true});
  return where((largest > 0) & is_finite(largest), largest, 1);
}

Tensors decompose_norm(const FusedCall& call) {
  const Tensor& x = call.input(0);
  const Tensor& axes = call.input(1);
  const auto ord = call.attr<double>("ord");
  const auto reduce = call.attr<bool>("average") ? reduce_mean : reduce_sum;

  const Tensor unit = unit_along(x, axes);
  const Tensor powers = ord == 2 ? square(x / unit) : pow(abs(x / unit), ord);
  const Tensor total = reduce(powers, axes, {.keepdims = call.attr<bool>("keep_dims")});
  // At zero the derivative of the root is infinite, but that of the norm is defined as zero.
  const Tensor is_zero = total == 0;
  const Tensor root = where(is_zero, 0, pow(where(is_zero, 1, total), 1 / ord));
  return {root * reshape(unit, shape(total))};
}

/// sum(|x|^ord)^(1 / ord) over the axes. With `average`, the mean of the powers takes the place of their sum.
constexpr OpDef kNorm =
    with_axes(OpDef("Norm").input("input", "T").output("output", "T").type("T", kFloating), norm_kernel)
        .attr("ord", 2.0)
        .attr("average", false)
        .shape(norm_shape)
        .scalar_form(norm_form)
        .gradient(0, kInput0 | kOutputs, norm_gradient)
        .decomposition(decompose_norm);

Kernel mean_square_kernel(const OpCall& call) {
  return visit_floating(call.dtype(0), [reduction = reduction_of(call)]<class T>() -> Kernel {
    return [=](Buffers buffers) { kernels::mean_square(reduction, buffers.in<T>(0), buffers.out<T>()); };
  });
}

void mean_square_form(ScalarCall& call) {
  reduction_form(call, [](const Terms& terms) {
    const auto [sum, scale] = scaled_squares_of(terms);
    return sum / static_cast<double>(terms.count()) / scale / scale;
  });
}

Tensor mean_square_gradient(const Backward& b) { return b.input(0) * with_reduced_axes(b, 2 * upstream_per_term(b)); }

Tensors decompose_mean_square(const FusedCall& call) {
  const Tensor& x = call.input(0);
  const Tensor& axes = call.input(1);
  const Tensor unit = unit_along(x, axes);
  const Tensor mean = reduce_mean(square(x / unit), axes, {.keepdims = call.attr<bool>("keep_dims")});
  const Tensor reduced_unit = reshape(unit, shape(mean));
  return {mean * reduced_unit * reduced_unit};
}

constexpr OpDef kMeanSquare =
    with_axes(OpDef("MeanSquare").input("input", "T").output("output", "T").type("T", kFloating), mean_square_kernel)
        .scalar_form(mean_square_form)
        .gradient(0, kInput0, mean_square_gradient)
        .decomposition(decompose_mean_square);

Kernel sum_of_squares_kernel(const OpCall& call) {
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [count = call.shape(0).num_elements()](Buffers buffers) {
      *buffers.out<double>() = kernels::sum_of_squares(buffers.in<T>(0), count);
    };
  });
}

void sum_of_squares_form(ScalarCall& call) {
  const auto wide_square = [](Scalar term) { return apply(Primitive::square, cast(term, float64)); };
  call.output().set({}, sum_of_terms(all_terms_of(call, 0).mapped(float64, wide_square)));
}

Tensors batch_sum_of_squares(const BatchedCall& call) {
  const Tensor& x = call.input(0);
  return {reduce_sum(square(cast(x, float64)), axes_between(1, x.rank()))};
}

/// The sum of the squares of all elements, in float64 whatever the dtype of the input.
constexpr OpDef kSumOfSquares =
    OpDef("SumOfSquares")
        .input("x", "T")
        .output("sum", float64)
        .type("T", kFloating)
        .shape([](const OpCall&) { return Shape(); })
        .kernel(sum_of_squares_kernel)
        .scalar_form(sum_of_squares_form)
        .batching(batch_sum_of_squares)
        .gradient(0, kInput0, [](const Backward& b) { return b.input(0) * cast(2 * b.upstream(), b.input_dtype(0)); });

}  // namespace

constinit const OpDef& patterns::mark_lost_derivative = kMarkLostDerivative;

OpList norm_ops() {
  static constexpr const OpDef* kOps[] = {&kNorm, &kGuardNormGradient, &kMarkLostDerivative, &kMeanSquare,
                                          &kSumOfSquares};
  return kOps;
}

Tensor chain_through_norm(const Tensor& derivative, const Tensor& upstream, const Tensor& length) {
  return execute(kGuardNormGradient, {derivative * upstream, upstream, length});
}

Tensor mean_square(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return execute(kMeanSquare, {x, axes.tensor(x.rank())}, {options.keepdims});
}

Tensor root_mean_square(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return execute(kNorm, {x, axes.tensor(x.rank())}, {options.keepdims, /*ord=*/2.0, /*average=*/true});
}

Tensor norm(const Tensor& x, const NormOptions& options) {
  require_floating("norm", x);
  const double ord = options.ord;
  if (!(ord >= 1)) fail("norm: ord is {}, but must be at least 1", ord);
  const ReduceOptions keep = {.keepdims = options.keepdims};
  // The maximum of no elements is minus infinity, but their norm is 0.
  if (std::isinf(ord)) return maximum(reduce_max(abs(x), options.axis, keep), 0);
  if (ord == 1) return reduce_sum(abs(x), options.axis, keep);
  return execute(kNorm, {x, options.axis.tensor(x.rank())}, {options.keepdims, ord, /*average=*/false});
}

}  // namespace tapeflow
