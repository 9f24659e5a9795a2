// Activation functions, and the fused ops that multiply an upstream gradient by their derivatives.
#include "tapeflow/activation.hpp"

#include <numbers>

#include "kernels/elementwise/broadcast.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "lib/core/loops.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/ops/support/slicing.hpp"
#include "lib/scalars/scalar_call.hpp"
#include "tapeflow/comparison.hpp"

namespace tapeflow {
namespace {

// The gradient rules for the first and the second input of a binary elementwise op that is linear in that input: the
// same op, with the upstream gradient in that input's place.
Tensor linear_in_first(const Backward& b) { return execute(b.op(), {b.take_upstream(), b.input(1)}); }
Tensor linear_in_second(const Backward& b) { return execute(b.op(), {b.input(0), b.take_upstream()}); }

// Likewise for an op with three inputs.
Tensor linear_in_y(const Backward& b) { return execute(b.op(), {b.take_upstream(), b.input(1), b.input(2)}); }
Tensor linear_in_dy(const Backward& b) { return execute(b.op(), {b.input(0), b.take_upstream(), b.input(2)}); }
Tensor linear_in_ddx(const Backward& b) { return execute(b.op(), {b.input(0), b.input(1), b.take_upstream()}); }

/// -2 * y * dy * ddx. It is one op because losses on the derivatives of tanh networks spend much of their time here.
constexpr OpDef kTanhGradGrad = elementwise(kernels::tanh_grad_grad, OpDef("TanhGradGrad"))
                                    .input("y", "T")
                                    .input("dy", "T")
                                    .input("ddx", "T")
                                    .output("z", "T")
                                    .type("T", kFloating)
                                    .gradient(0, kInput1 | kInput2, linear_in_y)
                                    .gradient(1, kInput0 | kInput2, linear_in_dy)
                                    .gradient(2, kInput0 | kInput1, linear_in_ddx);

Tensor tanh_grad_gradient(const Backward& b) {
  return execute(kTanhGradGrad, {b.input(0), b.input(1), b.take_upstream()});
}

/// dy * (1 - y^2), where y is the output of Tanh.
constexpr OpDef kTanhGrad = binary_op("TanhGrad", kFloating, kernels::tanh_grad, "y", "dy")
                                .gradient(0, kInput0 | kInput1, tanh_grad_gradient)
                                .gradient(1, kInput0, linear_in_second);

constexpr OpDef kTanh = unary_op("Tanh", kFloating, kernels::tanh).gradient(0, kOutputs, [](const Backward& b) {
  return execute(kTanhGrad, {b.output(), b.take_upstream()});
});

Tensor sigmoid_grad_gradient(const Backward& b) { return b.take_upstream() * b.input(1) * (1 - 2 * b.input(0)); }

/// dy * y * (1 - y), where y is the output of Sigmoid.
constexpr OpDef kSigmoidGrad = binary_op("SigmoidGrad", kFloating, kernels::sigmoid_grad, "y", "dy")
                                   .gradient(0, kInput0 | kInput1, sigmoid_grad_gradient)
                                   .gradient(1, kInput0, linear_in_second);

constexpr OpDef kSigmoid =
    unary_op("Sigmoid", kFloating, kernels::sigmoid).gradient(0, kOutputs, [](const Backward& b) {
      return execute(kSigmoidGrad, {b.output(), b.take_upstream()});
    });

constexpr OpDef activation_op(std::string_view name, DTypes types, LoopsGetter loops) {
  return unary_op(name, types, loops, "features", "activations");
}

/// An op that multiplies `gradients` by the derivative of an activation at `features`.
constexpr OpDef backprop_op(std::string_view name, LoopsGetter loops) {
  return elementwise(loops, OpDef(name))
      .input("gradients", "T")
      .input("features", "T")
      .output("backprops", "T")
      .type("T", kFloating)
      .gradient(0, kInput1, linear_in_first);
}

constexpr OpDef kReluGrad = backprop_op("ReluGrad", kernels::relu_grad).gradient(1, kNothing, [](const Backward& b) {
  return zeros_like(b.upstream());
});

// The rule reads the output rather than the input. The two are positive in the same places, and the tape usually keeps
// the output anyway, for the next layer.
constexpr OpDef kRelu = activation_op("Relu", kNumeric, kernels::relu).gradient(0, kOutputs, [](const Backward& b) {
  return execute(kReluGrad, {b.take_upstream(), b.output()});
});

constexpr OpDef kRelu6 = activation_op("Relu6", kNumeric, kernels::relu6).gradient(0, kOutputs, [](const Backward& b) {
  return execute(kReluGrad, {where(b.output() < 6, b.take_upstream(), 0), b.output()});
});

// TensorFlow stores floating attributes as float32, whatever the dtype of the tensors.
double alpha_of(const OpAttributes& call) { return static_cast<float>(call.attr<double>("alpha")); }

Kernel leaky_relu_kernel(const OpCall& call) {
  // The loop takes alpha as a second input, a scalar.
  const std::span<const int64_t> input_dims[] = {call.shape(0).dims(), {}};
  const kernels::Broadcast plan = kernels::plan_broadcast(call.shape(0).dims(), input_dims);
  const kernels::Loop loop = loop_for(kernels::leaky_relu(), call.dtype(0));
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    const auto alpha = static_cast<T>(alpha_of(call));
    return [plan, loop, alpha](Buffers buffers) {
      const void* const inputs[] = {buffers.in<T>(0), &alpha};
      const int item_bytes[] = {sizeof(T), sizeof(T)};
      kernels::run_broadcast(plan, loop, /*cost=*/1, inputs, item_bytes, buffers.out<T>(), sizeof(T));
    };
  });
}

void leaky_relu_form(ScalarCall& call) {
  map_elements(call, [&](const Scalars& x) { return apply(Primitive::leaky_relu, x[0], x[0].like(alpha_of(call))); });
}

Tensor leaky_relu_gradient(const Backward& b) {
  return where(b.input(0) > 0, b.upstream(), b.upstream() * alpha_of(b));
}

constexpr OpDef kLeakyRelu = OpDef("LeakyRelu")
                                 .input("features", "T")
                                 .output("activations", "T")
                                 .attr("alpha", 0.2)
                                 .type("T", kFloating, float32)
                                 .trait(Trait::elementwise)
                                 .trait(Trait::maps_leading_axes)
                                 .slicing(slice_by_broadcasting)
                                 .shape(like_first_input)
                                 .kernel(leaky_relu_kernel)
                                 .scalar_form(leaky_relu_form)
                                 .gradient(0, kInput0, leaky_relu_gradient);

constexpr OpDef kElu = activation_op("Elu", kFloating, kernels::elu).gradient(0, kOutputs, [](const Backward& b) {
  return b.take_upstream() * where(b.output() < 0, b.output() + 1, 1);
});

constexpr OpDef kSelu = activation_op("Selu", kFloating, kernels::selu).gradient(0, kOutputs, [](const Backward& b) {
  constexpr double kScale = kernels::kSeluScale;
  return b.take_upstream() * where(b.output() < 0, b.output() + kScale * kernels::kSeluAlpha, kScale);
});

constexpr OpDef kSoftplus =
    activation_op("Softplus", kFloating, kernels::softplus).gradient(0, kInput0, [](const Backward& b) {
      return b.take_upstream() * sigmoid(b.input(0));
    });

constexpr OpDef kSoftsign =
    activation_op("Softsign", kFloating, kernels::softsign).gradient(0, kInput0, [](const Backward& b) {
      return b.take_upstream() / square(1 + abs(b.input(0)));
    });

// Beyond this range the second derivatives below are 0, but their formulas could multiply 0 by an overflow.
Tensor clip_to_safe_range(const Tensor& x) { return clip_by_value(x, -1000, 1000); }

Tensor gelu_second_derivative(const Tensor& x) {
  const Tensor squared = square(clip_to_safe_range(x));
  return exp(squared * -0.5) * (2 - squared) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
}

// The second derivative of x * sigmoid(u), for u = linear * x + cubic * x^3.
Tensor gated_second_derivative(const Tensor& x, double linear, double cubic) {
  const Tensor cubic_part = square(x) * cubic;
  const Tensor u = x * (linear + cubic_part);
  const Tensor du_dx = linear + 3 * cubic_part;
  const Tensor gate = sigmoid(u);
  const Tensor one_minus_gate = sigmoid(-u);
  return gate * one_minus_gate * (2 * du_dx + 6 * cubic_part + x * square(du_dx) * (one_minus_gate - gate));
}

Tensor silu_second_derivative(const Tensor& x) {
  return gated_second_derivative(clip_to_safe_range(x), /*linear=*/1, /*cubic=*/0);
}

Tensor gelu_tanh_second_derivative(const Tensor& x) {
  return gated_second_derivative(clip_to_safe_range(x), kernels::kGeluGateLinear, kernels::kGeluGateCubic);
}

// The gradient rule for the `features` of a `backprop_op`.
template <Tensor (*second_derivative)(const Tensor& x)>
Tensor features_gradient(const Backward& b) {
  return b.take_upstream() * b.input(0) * second_derivative(b.input(1));
}

constexpr OpDef kGeluGrad =
    backprop_op("GeluGrad", kernels::gelu_grad).gradient(1, kInputs, features_gradient<gelu_second_derivative>);

constexpr OpDef kGeluTanhGrad = backprop_op("GeluTanhGrad", kernels::gelu_tanh_grad)
                                    .gradient(1, kInputs, features_gradient<gelu_tanh_second_derivative>);

constexpr OpDef kSiluGrad =
    backprop_op("SiluGrad", kernels::silu_grad).gradient(1, kInputs, features_gradient<silu_second_derivative>);

Tensor gelu_gradient(const Backward& b) { return execute(kGeluGrad, {b.take_upstream(), b.input(0)}); }

Tensors decompose_gelu(const FusedCall& call) {
  const Tensor& x = call.input(0);
  return {x * 0.5 * erfc(x * (-1 / std::numbers::sqrt2))};
}

constexpr OpDef kGelu =
    activation_op("Gelu", kFloating, kernels::gelu).gradient(0, kInput0, gelu_gradient).decomposition(decompose_gelu);

Tensor gelu_tanh_gradient(const Backward& b) { return execute(kGeluTanhGrad, {b.take_upstream(), b.input(0)}); }

// x * (1 + tanh(u)) / 2 is written as x * sigmoid(2 * u), which does not cancel for negative x.
Tensors decompose_gelu_tanh(const FusedCall& call) {
  constexpr double kCubic = 0.044715;  // The coefficient of x^3 in the standard tanh approximation.
  const Tensor& x = call.input(0);
  const Tensor u = (x + x * square(x) * kCubic) * (std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  return {x * sigmoid(u * 2)};
}

constexpr OpDef kGeluTanh = activation_op("GeluTanh", kFloating, kernels::gelu_tanh)
                                .gradient(0, kInput0, gelu_tanh_gradient)
                                .decomposition(decompose_gelu_tanh);

Tensor silu_gradient(const Backward& b) { return execute(kSiluGrad, {b.take_upstream(), b.input(0)}); }

Tensors decompose_silu(const FusedCall& call) { return {call.input(0) * sigmoid(call.input(0))}; }

constexpr OpDef kSilu =
    activation_op("Silu", kFloating, kernels::silu).gradient(0, kInput0, silu_gradient).decomposition(decompose_silu);

}  // namespace

constinit const OpDef& patterns::relu = kRelu;
constinit const OpDef& patterns::relu6 = kRelu6;
constinit const OpDef& patterns::relu_grad = kReluGrad;

OpList activation_ops() {
  static constexpr const OpDef* kOps[] = {&kTanhGradGrad, &kTanhGrad, &kTanh,     &kSigmoidGrad, &kSigmoid,
                                          &kReluGrad,     &kRelu,     &kRelu6,    &kLeakyRelu,   &kElu,
                                          &kSelu,         &kSoftplus, &kSoftsign, &kGeluGrad,    &kGeluTanhGrad,
                                          &kSiluGrad,     &kGelu,     &kGeluTanh, &kSilu};
  return kOps;
}

Tensor tanh(Tensor x) { return execute(kTanh, {std::move(x)}); }
Tensor sigmoid(Tensor x) { return execute(kSigmoid, {std::move(x)}); }

namespace nn {

Tensor relu(Tensor x) { return execute(kRelu, {std::move(x)}); }
Tensor relu6(Tensor x) { return execute(kRelu6, {std::move(x)}); }
Tensor elu(Tensor x) { return execute(kElu, {std::move(x)}); }
Tensor selu(Tensor x) { return execute(kSelu, {std::move(x)}); }
Tensor softplus(Tensor x) { return execute(kSoftplus, {std::move(x)}); }
Tensor softsign(Tensor x) { return execute(kSoftsign, {std::move(x)}); }
Tensor silu(Tensor x) { return execute(kSilu, {std::move(x)}); }

Tensor leaky_relu(const Tensor& x, const LeakyReluOptions& options) {
  return execute(kLeakyRelu, {x}, {options.alpha});
}

Tensor gelu(Tensor x, const GeluOptions& options) {
  return execute(options.approximate ? kGeluTanh : kGelu, {std::move(x)});
}

}  // namespace nn
}  // namespace tapeflow
