// The functions of special.hpp, and logaddexp.
#include "tapeflow/special.hpp"

#include <algorithm>
#include <numbers>
#include <numeric>
#include <vector>

#include "kernels/elementwise/elementwise.hpp"
#include "kernels/elementwise/incomplete.hpp"
#include "kernels/elementwise/special.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/slicing.hpp"
#include "tapeflow/activation.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"

namespace tapeflow {
namespace {

// x - y, but 0 if they are the same infinity.
Tensor gap(const Tensor& x, const Tensor& y) { return where((x == y) & is_inf(x), 0, x - y); }

// The weights of x and y add up to 1. Computing both keeps the precision that 1 - weight would lose.
Tensor weight_gradient(const Backward& b) {
  return b.take_upstream() * (b.output() * execute(b.op(), {b.input(1), b.input(0)}));
}

Tensors decompose_weight(const FusedCall& call) { return {sigmoid(gap(call.input(0), call.input(1)))}; }

/// exp(x) / (exp(x) + exp(y)), the derivative of LogAddExp by x.
constexpr OpDef kLogAddExpWeight =
    binary_op("LogAddExpWeight", kFloating, kernels::logaddexp_weight)
        .gradient(0, kInputs | kOutputs, weight_gradient)
        .gradient(1, kInputs | kOutputs, [](const Backward& b) { return -weight_gradient(b); })
        .decomposition(decompose_weight);

template <int kInput>
Tensor logaddexp_gradient(const Backward& b) {
  return b.take_upstream() * execute(kLogAddExpWeight, {b.input(kInput), b.input(1 - kInput)});
}

// One condition picks both terms. With `maximum` and `abs`, the gradient would be wrong at a tie.
Tensors decompose_logaddexp(const FusedCall& call) {
  const Tensor& x = call.input(0);
  const Tensor& y = call.input(1);
  const Tensor x_is_larger = x > y;
  const Tensor larger = where(x_is_larger, x, y);
  return {larger + nn::softplus(gap(where(x_is_larger, y, x), larger))};
}

constexpr OpDef kLogAddExp = binary_op("LogAddExp", kFloating, kernels::logaddexp)
                                 .gradient(0, kInputs, logaddexp_gradient<0>)
                                 .gradient(1, kInputs, logaddexp_gradient<1>)
                                 .decomposition(decompose_logaddexp);

constexpr double kRootTwoPi = std::numbers::sqrt2 / std::numbers::inv_sqrtpi;

constexpr OpDef kErfinv = unary_op("Erfinv", kFloating, kernels::erfinv).gradient(0, kOutputs, [](const Backward& b) {
  return b.take_upstream() * (exp(square(b.output())) * (0.5 / std::numbers::inv_sqrtpi));
});

constexpr OpDef kNdtri = unary_op("Ndtri", kFloating, kernels::ndtri).gradient(0, kOutputs, [](const Backward& b) {
  return b.take_upstream() * (exp(square(b.output()) * 0.5) * kRootTwoPi);
});

// Beyond the clipped range the density is 0, but its derivatives would multiply that by an infinite x.
Tensor ndtr_gradient(const Backward& b) {
  return b.take_upstream() * (exp(square(clip_by_value(b.input(0), -40, 40)) * -0.5) * (1 / kRootTwoPi));
}

Tensors decompose_ndtr(const FusedCall& call) { return {erfc(call.input(0) * (-std::numbers::sqrt2 / 2)) * 0.5}; }

constexpr OpDef kNdtr =
    unary_op("Ndtr", kFloating, kernels::ndtr).gradient(0, kInput0, ndtr_gradient).decomposition(decompose_ndtr);

/// An op that gives a function's derivative of any order, as Polygamma does. The order gets no gradient.
constexpr OpDef derivative_op(std::string_view name, LoopsGetter loops) {
  return binary_op(name, kFloating, loops, "order", "x").gradient(1, kInputs, [](const Backward& b) {
    return b.take_upstream() * execute(b.op(), {b.input(0) + 1, b.input(1)});
  });
}

/// A function whose derivatives come from a `derivative_op`.
template <const OpDef& derivative>
constexpr OpDef function_op(std::string_view name, LoopsGetter loops) {
  return unary_op(name, kFloating, loops).gradient(0, kInput0, [](const Backward& b) {
    return b.take_upstream() * execute(derivative, {scalar(1, b.input_dtype(0)), b.input(0)});
  });
}

constexpr OpDef kLogNdtrDerivative = derivative_op("LogNdtrDerivative", kernels::log_ndtr_derivative);
constexpr OpDef kBesselI0eDerivative = derivative_op("BesselI0eDerivative", kernels::bessel_i0e_derivative);
constexpr OpDef kBesselI1eDerivative = derivative_op("BesselI1eDerivative", kernels::bessel_i1e_derivative);
constexpr OpDef kBesselK0eDerivative = derivative_op("BesselK0eDerivative", kernels::bessel_k0e_derivative);
constexpr OpDef kBesselK1eDerivative = derivative_op("BesselK1eDerivative", kernels::bessel_k1e_derivative);

constexpr OpDef kLogNdtr = function_op<kLogNdtrDerivative>("LogNdtr", kernels::log_ndtr);
constexpr OpDef kBesselI0e = function_op<kBesselI0eDerivative>("BesselI0e", kernels::bessel_i0e);
constexpr OpDef kBesselI1e = function_op<kBesselI1eDerivative>("BesselI1e", kernels::bessel_i1e);
constexpr OpDef kBesselK0e = function_op<kBesselK0eDerivative>("BesselK0e", kernels::bessel_k0e);
constexpr OpDef kBesselK1e = function_op<kBesselK1eDerivative>("BesselK1e", kernels::bessel_k1e);

// The partial derivatives of the incomplete gamma and beta functions. Their attribute `orders` says how many times to
// differentiate by each input. The last input is x, and the others are the shape parameters.

using OrderList = std::vector<int64_t>;

Shape partial_derivative_shape(const OpCall& call) {
  constexpr int kHighest = kernels::scalar::kHighestDerivative;
  const auto orders = call.attr<OrderList>("orders");
  const auto is_in_range = [](int64_t order) { return order >= 0 && order <= kHighest; };
  if (std::ssize(orders) != call.num_inputs() || !std::ranges::all_of(orders, is_in_range) ||
      std::ranges::max(orders) == 0) {
    fail("each input needs an order from 0 to {}, and not all may be 0, but the orders are {}", kHighest,
         list_to_string(orders));
  }

  const int64_t by_shapes = std::accumulate(orders.begin(), orders.end() - 1, int64_t{0});
  if (by_shapes > kernels::kHighestShapeDerivative) {
    const bool is_gamma = call.num_inputs() == 2;
    fail("{} can be differentiated by {} up to order {}, but order {} was asked for",
         is_gamma ? "igamma and igammac" : "betainc", is_gamma ? "a" : "a and b", kernels::kHighestShapeDerivative,
         by_shapes);
  }
  return broadcast_inputs(call);
}

Kernel igamma_derivative_kernel(const OpCall& call) {
  const auto list = call.attr<OrderList>("orders");
  const kernels::Orders orders = {.a = static_cast<int>(list[0]), .x = static_cast<int>(list[1])};
  const std::span<const int64_t> input_dims[] = {call.shape(0).dims(), call.shape(1).dims()};
  const kernels::Broadcast plan = kernels::plan_broadcast(call.output_shape().dims(), input_dims);
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [plan, orders](Buffers buffers) {
      kernels::igamma_derivative(plan, orders, buffers.in<T>(0), buffers.in<T>(1), buffers.out<T>());
    };
  });
}

Kernel betainc_derivative_kernel(const OpCall& call) {
  const auto list = call.attr<OrderList>("orders");
  const kernels::Orders orders = {
      .a = static_cast<int>(list[0]), .b = static_cast<int>(list[1]), .x = static_cast<int>(list[2])};
  const std::span<const int64_t> input_dims[] = {call.shape(0).dims(), call.shape(1).dims(), call.shape(2).dims()};
  const kernels::Broadcast plan = kernels::plan_broadcast(call.output_shape().dims(), input_dims);
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [plan, orders](Buffers buffers) {
      kernels::betainc_derivative(plan, orders, buffers.in<T>(0), buffers.in<T>(1), buffers.in<T>(2), buffers.out<T>());
    };
  });
}

// The gradient for one input of a call that is itself the partial derivative of those orders.
Tensor next_derivative(const Backward& b, const OpDef& derivative, OrderList orders, int input) {
  ++orders[input];
  Tensors inputs;
  for (int i = 0; i < b.num_inputs(); ++i) inputs.push_back(b.input(i));
  return b.take_upstream() * execute(derivative, inputs_of(inputs), {orders});
}

template <int kInput>
Tensor partial_derivative_gradient(const Backward& b) {
  return next_derivative(b, b.op(), b.attr<OrderList>("orders"), kInput);
}

/// Completes an op that has its inputs.
constexpr OpDef partial_derivative_op(OpDef op) {
  return op.output("z", "T")
      .type("T", kFloating)
      .attr("orders", AttrKind::integer_list)
      .trait(Trait::broadcasts)
      .trait(Trait::elementwise)
      .batching(batch_by_broadcasting)
      .slicing(slice_by_broadcasting)
      .shape(partial_derivative_shape)
      .gradient(0, kInputs, partial_derivative_gradient<0>)
      .gradient(1, kInputs, partial_derivative_gradient<1>);
}

constexpr OpDef kIgammaDerivative =
    partial_derivative_op(OpDef("IgammaDerivative").input("a", "T").input("x", "T")).kernel(igamma_derivative_kernel);

constexpr OpDef kBetaincDerivative =
    partial_derivative_op(OpDef("BetaincDerivative").input("a", "T").input("b", "T").input("x", "T"))
        .kernel(betainc_derivative_kernel)
        .gradient(2, kInputs, partial_derivative_gradient<2>);

/// TensorFlow's op for the first derivative of Igamma by `a`.
constexpr OpDef kIgammaGradA = binary_op("IgammaGradA", kFloating, kernels::igamma_grad_a, "a", "x")
                                   .gradient(0, kInputs,
                                             [](const Backward& b) {
                                               return next_derivative(b, kIgammaDerivative, {1, 0}, 0);
                                             })
                                   .gradient(1, kInputs, [](const Backward& b) {
                                     return next_derivative(b, kIgammaDerivative, {1, 0}, 1);
                                   });

Tensor igamma_a_gradient(const Backward& b) {
  return b.take_upstream() * execute(kIgammaGradA, {b.input(0), b.input(1)});
}

Tensor igamma_x_gradient(const Backward& b) { return next_derivative(b, kIgammaDerivative, {0, 0}, 1); }

constexpr OpDef kIgamma = binary_op("Igamma", kFloating, kernels::igamma, "a", "x")
                              .gradient(0, kInputs, igamma_a_gradient)
                              .gradient(1, kInputs, igamma_x_gradient);

constexpr OpDef kIgammac = binary_op("Igammac", kFloating, kernels::igammac, "a", "x")
                               .gradient(0, kInputs, [](const Backward& b) { return -igamma_a_gradient(b); })
                               .gradient(1, kInputs, [](const Backward& b) { return -igamma_x_gradient(b); });

template <int kInput>
Tensor betainc_gradient(const Backward& b) {
  return next_derivative(b, kBetaincDerivative, {0, 0, 0}, kInput);
}

constexpr OpDef kBetainc = elementwise(kernels::betainc, OpDef("Betainc"))
                               .input("a", "T")
                               .input("b", "T")
                               .input("x", "T")
                               .output("z", "T")
                               .type("T", kFloating)
                               .gradient(0, kInputs, betainc_gradient<0>)
                               .gradient(1, kInputs, betainc_gradient<1>)
                               .gradient(2, kInputs, betainc_gradient<2>);

}  // namespace

OpList special_ops() {
  static constexpr const OpDef* kOps[] = {&kLogAddExpWeight,
                                          &kLogAddExp,
                                          &kErfinv,
                                          &kNdtri,
                                          &kNdtr,
                                          &kLogNdtrDerivative,
                                          &kBesselI0eDerivative,
                                          &kBesselI1eDerivative,
                                          &kBesselK0eDerivative,
                                          &kBesselK1eDerivative,
                                          &kLogNdtr,
                                          &kBesselI0e,
                                          &kBesselI1e,
                                          &kBesselK0e,
                                          &kBesselK1e,
                                          &kIgammaDerivative,
                                          &kBetaincDerivative,
                                          &kIgammaGradA,
                                          &kIgamma,
                                          &kIgammac,
                                          &kBetainc};
  return kOps;
}

Tensor logaddexp(Operand x, Operand y) { return execute_operands(kLogAddExp, {&x, &y}); }
Tensor erfinv(Tensor x) { return execute(kErfinv, {std::move(x)}); }
Tensor ndtr(Tensor x) { return execute(kNdtr, {std::move(x)}); }
Tensor log_ndtr(Tensor x) { return execute(kLogNdtr, {std::move(x)}); }
Tensor ndtri(Tensor p) { return execute(kNdtri, {std::move(p)}); }
Tensor igamma(Operand a, Operand x) { return execute_operands(kIgamma, {&a, &x}); }
Tensor igammac(Operand a, Operand x) { return execute_operands(kIgammac, {&a, &x}); }
Tensor betainc(Operand a, Operand b, Operand x) { return execute_operands(kBetainc, {&a, &b, &x}); }
Tensor bessel_i0e(Tensor x) { return execute(kBesselI0e, {std::move(x)}); }
Tensor bessel_i1e(Tensor x) { return execute(kBesselI1e, {std::move(x)}); }
Tensor bessel_k0e(Tensor x) { return execute(kBesselK0e, {std::move(x)}); }
Tensor bessel_k1e(Tensor x) { return execute(kBesselK1e, {std::move(x)}); }

}  // namespace tapeflow
