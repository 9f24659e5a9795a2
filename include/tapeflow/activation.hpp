// Activation functions. They take floating tensors unless they say otherwise, and all of them map NaN to NaN.
#pragma once

#include "tapeflow/math.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// `sigmoid` and `tanh` are in `tf::nn` too, as in TensorFlow.
using tapeflow::sigmoid;
using tapeflow::tanh;

/// max(x, 0). It takes integers too. Its derivative at 0 is 0.
Tensor relu(Tensor x);
/// min(max(x, 0), 6). It takes integers too. Its derivative at 0 and at 6 is 0.
Tensor relu6(Tensor x);

/// The options of `leaky_relu`.
struct LeakyReluOptions {
  double alpha = 0.2;  ///< The slope at 0 and below. As in TensorFlow, it is rounded to float32.
};

/// x where it is positive, and alpha * x elsewhere.
Tensor leaky_relu(const Tensor& x, const LeakyReluOptions& options = {});

/// exp(x) - 1 where `x` is negative, and x elsewhere.
Tensor elu(Tensor x);
/// `elu` times 1.7581 where `x` is negative and 1.0507 elsewhere, which keeps a mean of 0 and a variance of 1.
Tensor selu(Tensor x);
/// log(1 + exp(x)), without overflow.
Tensor softplus(Tensor x);
/// x / (1 + |x|).
Tensor softsign(Tensor x);
/// x * sigmoid(x), also called swish.
Tensor silu(Tensor x);

/// The options of `gelu`.
struct GeluOptions {
  bool approximate = false;  ///< Use x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))).
};

/// x times the probability that a standard normal variable is below x.
Tensor gelu(Tensor x, const GeluOptions& options = {});

}  // namespace tapeflow::nn
#pragma GCC visibility pop
