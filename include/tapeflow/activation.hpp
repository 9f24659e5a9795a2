// Activation functions, such as `nn::relu` and `nn::gelu`.
//
// They are elementwise, and take floating-point tensors unless they say otherwise. All of them map NaN to NaN.
// nn/activation_layers.hpp has them as layers.
#pragma once

#include "tapeflow/math.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// The same as `tf::sigmoid`.
using tapeflow::sigmoid;
/// The same as `tf::tanh`.
using tapeflow::tanh;

/// max(x, 0). It takes integers too. Its derivative at 0 is 0.
Tensor relu(Tensor x);
/// min(max(x, 0), 6). It takes integers too. Its derivative at 0 and at 6 is 0.
Tensor relu6(Tensor x);

/// The options of `leaky_relu`.
struct LeakyReluOptions {
  double alpha = 0.2;  ///< The slope for x <= 0. As in TensorFlow, it is rounded to float32.
};

/// x where it is positive, and alpha * x elsewhere.
Tensor leaky_relu(const Tensor& x, const LeakyReluOptions& options = {});

/// exp(x) - 1 where `x` is negative, and x elsewhere.
Tensor elu(Tensor x);
/// The scaled exponential linear unit: 1.7581 * (exp(x) - 1) where `x` is negative, and 1.0507 * x elsewhere. It keeps
/// a mean of 0 and a variance of 1.
Tensor selu(Tensor x);
/// log(1 + exp(x)), without overflow.
Tensor softplus(Tensor x);
/// x / (1 + |x|).
Tensor softsign(Tensor x);
/// x * sigmoid(x), also called swish.
Tensor silu(Tensor x);

/// The options of `gelu`.
struct GeluOptions {
  /// Whether to use the approximation x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))).
  bool approximate = false;
};

/// The Gaussian error linear unit: x times the probability that a standard normal variable is below x.
Tensor gelu(Tensor x, const GeluOptions& options = {});

}  // namespace tapeflow::nn
#pragma GCC visibility pop
