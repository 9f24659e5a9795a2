// The activation functions as layers, for use in a Sequential.
//
// Lambda makes a layer of any other function.
#pragma once

#include "tapeflow/activation.hpp"
#include "tapeflow/nn/initializers.hpp"
#include "tapeflow/nn/module.hpp"
#include "tapeflow/nn/softmax.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// Applies `relu`.
class ReLU : public Cloneable<ReLU> {
 protected:
  Tensor forward(const Tensor& x) const override { return relu(x); }
  ReLU rebuild() const override { return {}; }
};

/// Applies `tanh`.
class Tanh : public Cloneable<Tanh> {
 protected:
  Tensor forward(const Tensor& x) const override { return tanh(x); }
  Tanh rebuild() const override { return {}; }
};

/// Applies `sigmoid`.
class Sigmoid : public Cloneable<Sigmoid> {
 protected:
  Tensor forward(const Tensor& x) const override { return sigmoid(x); }
  Sigmoid rebuild() const override { return {}; }
};

/// Applies `silu`.
class SiLU : public Cloneable<SiLU> {
 protected:
  Tensor forward(const Tensor& x) const override { return silu(x); }
  SiLU rebuild() const override { return {}; }
};

/// Applies `elu`.
class ELU : public Cloneable<ELU> {
 protected:
  Tensor forward(const Tensor& x) const override { return elu(x); }
  ELU rebuild() const override { return {}; }
};

/// Applies `softplus`.
class Softplus : public Cloneable<Softplus> {
 protected:
  Tensor forward(const Tensor& x) const override { return softplus(x); }
  Softplus rebuild() const override { return {}; }
};

/// Applies `softmax` along the last axis.
class Softmax : public Cloneable<Softmax> {
 protected:
  Tensor forward(const Tensor& x) const override { return softmax(x); }
  Softmax rebuild() const override { return {}; }
};

/// Applies `leaky_relu`.
class LeakyReLU : public Cloneable<LeakyReLU> {
 public:
  /// Takes the options of `leaky_relu`, so the slope defaults to 0.2. Keras's default is 0.3, and PyTorch's is 0.01.
  explicit LeakyReLU(const LeakyReluOptions& options = {}) : options_(options) {}

 protected:
  Tensor forward(const Tensor& x) const override { return leaky_relu(x, options_); }
  LeakyReLU rebuild() const override { return LeakyReLU(options_); }

 private:
  LeakyReluOptions options_;
};

/// The options of PReLU.
struct PReLUOptions {
  /// Initialises the slopes. PyTorch starts them at 0.25.
  initializers::Initializer alpha_initializer = initializers::zeros();
  DType dtype = float32;  ///< The dtype of the slopes and of the input.
};

/// The parametric ReLU: x where it is positive, and alpha * x elsewhere. It learns a slope alpha for each channel of
/// [..., channels].
class PReLU : public Cloneable<PReLU> {
 public:
  /// Creates a slope for each channel. If `channels` is 1, one slope serves an input of any shape.
  explicit PReLU(int64_t channels = 1, const PReLUOptions& options = {});

  /// The slopes, [channels].
  Variable alpha() const { return alpha_; }

 protected:
  void list_parts(Parts& parts) const override;
  Tensor forward(const Tensor& x) const override;
  PReLU rebuild() const override { return PReLU(alpha_.size(), {.dtype = alpha_.dtype()}); }

 private:
  Variable alpha_;
};

/// Applies `gelu`.
class GELU : public Cloneable<GELU> {
 public:
  /// Takes the options of `gelu`.
  explicit GELU(const GeluOptions& options = {}) : options_(options) {}

 protected:
  Tensor forward(const Tensor& x) const override { return gelu(x, options_); }
  GELU rebuild() const override { return GELU(options_); }

 private:
  GeluOptions options_;
};

}  // namespace tapeflow::nn
#pragma GCC visibility pop
