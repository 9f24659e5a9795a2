// Activation functions, and the fused ops that multiply a gradient by their slopes.
#include "tapeflow/activation.hpp"

#include <numbers>

#include "kernels/elementwise/broadcast.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "lib/core/loops.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"
#include "tapeflow/comparison.hpp"

namespace tapeflow {
namespace {

// These rules run their own op again: each is linear in the input that it is the rule for.
Tensor same_op_on_first(const Backward& b) { return execute(b.op(), {b.take_upstream(), b.input(1)}); }
Tensor same_op_on_second(const Backward& b) { return execute(b.op(), {b.input(0), b.take_upstream()}); }

// -2 * y * dy * ddx. Losses on derivatives of tanh networks spend much of their time here, and it is its own gradient.
constexpr OpDef kTanhGradGrad = elementwise(kernels::tanh_grad_grad, OpDef("TanhGradGrad"))
                                    .input("y", "T")
                                    .input("dy", "T")
                                    .input("ddx", "T")
                                    .output("z", "T")
                                    .type("T", kFloating)
                                    .gradient(0, kInput1 | kInput2,
                                              [](const Backward& b) {
                                                return execute(b.op(), {b.take_upstream(), b.input(1), b.input(2)});
                                              })
                                    .gradient(1, kInput0 | kInput2,
                                              [](const Backward& b) {
                                                return execute(b.op(), {b.input(0), b.take_upstream(), b.input(2)});
                                              })
                                    .gradient(2, kInput0 | kInput1, [](const Backward& b) {
                                      return execute(b.op(), {b.input(0), b.input(1), b.take_upstream()});
                                    });

constexpr OpDef kTanhGrad = binary_op("TanhGrad", kFloating, kernels::tanh_grad, "y", "dy")
                                .gradient(0, kInput0 | kInput1,
                                          [](const Backward& b) {
                                            return execute(kTanhGradGrad, {b.input(0), b.input(1), b.take_upstream()});
                                          })
                                .gradient(1, kInput0, same_op_on_second);

constexpr OpDef kTanh = unary_op("Tanh", kFloating, kernels::tanh).gradient(0, kOutputs, [](const Backward& b) {
  return execute(kTanhGrad, {b.output(), b.take_upstream()});
});

constexpr OpDef kSigmoidGrad =
    binary_op("SigmoidGrad", kFloating, kernels::sigmoid_grad, "y", "dy")
        .gradient(0, kInput0 | kInput1,
                  [](const Backward& b) { return b.take_upstream() * b.input(1) * (1 - 2 * b.input(0)); })
        .gradient(1, kInput0, same_op_on_second);

constexpr OpDef kSigmoid =
    unary_op("Sigmoid", kFloating, kernels::sigmoid).gradient(0, kOutputs, [](const Backward& b) {
      return execute(kSigmoidGrad, {b.output(), b.take_upstream()});
    });

constexpr OpDef activation_op(std::string_view name, DTypes types, LoopsGetter loops) {
  return unary_op(name, types, loops, "features", "activations");
}

/// `gradients` times the slope of an activation at `features`.
constexpr OpDef backprop_op(std::string_view name, LoopsGetter loops) {
  return elementwise(loops, OpDef(name))
      .input("gradients", "T")
      .input("features", "T")
      .output("backprops", "T")
      .type("T", kFloating)
      .gradient(0, kInput1, same_op_on_first);
}

constexpr OpDef kReluGrad = backprop_op("ReluGrad", kernels::relu_grad).gradient(1, kNothing, [](const Backward& b) {
  return zeros_like(b.upstream());
});

// The output has the sign of the input, and the next layer keeps it anyway.
constexpr OpDef kRelu = activation_op("Relu", kNumeric, kernels::relu).gradient(0, kOutputs, [](const Backward& b) {
  return execute(kReluGrad, {b.take_upstream(), b.output()});
});

constexpr OpDef kRelu6 = activation_op("Relu6", kNumeric, kernels::relu6).gradient(0, kOutputs, [](const Backward& b) {
  return execute(kReluGrad, {where(b.output() < 6, b.take_upstream(), 0), b.output()});
});

// TensorFlow stores floating attributes as float32, whatever the dtype of the tensors.
double alpha_of(const OpAttributes& call) { return static_cast<float>(call.attr<double>("alpha")); }

Kernel leaky_relu_kernel(const OpCall& call) {
  const std::span<const int64_t> dims[] = {call.shape(0).dims(), {}};
  const kernels::Broadcast plan = kernels::plan_broadcast(dims[0], dims);
  const kernels::Loop loop = loop_for(kernels::leaky_relu(), call.dtype(0));
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [plan, loop, alpha = static_cast<T>(alpha_of(call))](Buffers buffers) {
      const void* const inputs[] = {buffers.in<T>(0), &alpha};
      const int item_bytes[] = {sizeof(T), sizeof(T)};
      kernels::run_broadcast(plan, loop, 1, inputs, item_bytes, buffers.out<T>(), sizeof(T));
    };
  });
}

constexpr OpDef kLeakyRelu = OpDef("LeakyRelu")
                                 .input("features", "T")
                                 .output("activations", "T")
                                 .attr("alpha", 0.2)
                                 .type("T", kFloating, float32)
                                 .trait(Trait::elementwise)
                                 .shape(like_first_input)
                                 .kernel(leaky_relu_kernel)
                                 .gradient(0, kInput0, [](const Backward& b) {
                                   return where(b.input(0) > 0, b.upstream(), b.upstream() * alpha_of(b));
                                 });

constexpr OpDef kElu = activation_op("Elu", kFloating, kernels::elu).gradient(0, kOutputs, [](const Backward& b) {
  return b.take_upstream() * where(b.output() < 0, b.output() + 1, 1);
});

constexpr OpDef kSelu = activation_op("Selu", kFloating, kernels::selu).gradient(0, kOutputs, [](const Backward& b) {
  return b.take_upstream() *
         where(b.output() < 0, b.output() + kernels::kSeluScale * kernels::kSeluAlpha, kernels::kSeluScale);
});

constexpr OpDef kSoftplus =
    activation_op("Softplus", kFloating, kernels::softplus).gradient(0, kInput0, [](const Backward& b) {
      return b.take_upstream() * sigmoid(b.input(0));
    });

constexpr OpDef kSoftsign =
    activation_op("Softsign", kFloating, kernels::softsign).gradient(0, kInput0, [](const Backward& b) {
      return b.take_upstream() / square(1 + abs(b.input(0)));
    });

// Far out the curvatures are 0, where their formulas would multiply 0 by an overflow.
Tensor within_reach(const Tensor& x) { return clip_by_value(x, -1000, 1000); }

Tensor gelu_curvature(const Tensor& x) {
  const Tensor squared = square(within_reach(x));
  return exp(squared * -0.5) * (2 - squared) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
}

// The second derivative of x * sigmoid(u), for u = linear * x + cubic * x^3.
Tensor gated_curvature(const Tensor& x, double linear, double cubic) {
  const Tensor cubic_part = square(x) * cubic;
  const Tensor u = x * (linear + cubic_part);
  const Tensor u_slope = linear + 3 * cubic_part;
  const Tensor open = sigmoid(u);
  const Tensor shut = sigmoid(-u);
  return open * shut * (2 * u_slope + 6 * cubic_part + x * square(u_slope) * (shut - open));
}

Tensor silu_curvature(const Tensor& x) { return gated_curvature(within_reach(x), 1, 0); }

Tensor gelu_tanh_curvature(const Tensor& x) {
  return gated_curvature(within_reach(x), kernels::kGeluGateLinear, kernels::kGeluGateCubic);
}

template <Tensor (*curvature)(const Tensor& x)>
Tensor through(const Backward& b) {
  return b.take_upstream() * b.input(0) * curvature(b.input(1));
}

constexpr OpDef kGeluGrad = backprop_op("GeluGrad", kernels::gelu_grad).gradient(1, kInputs, through<gelu_curvature>);
constexpr OpDef kGeluTanhGrad =
    backprop_op("GeluTanhGrad", kernels::gelu_tanh_grad).gradient(1, kInputs, through<gelu_tanh_curvature>);
constexpr OpDef kSiluGrad = backprop_op("SiluGrad", kernels::silu_grad).gradient(1, kInputs, through<silu_curvature>);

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
  const Tensor& x = call.input(0);
  const Tensor u = (x + x * square(x) * 0.044715) * (std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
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
