// Layers that go through sequences, [batch, time, inputs], step by step. The weights are laid out as in Keras.
//
// The steps are unrolled if there are fewer than 128, and in a Graph that knows their number, so that it can be
// exported. Otherwise they run as a `scan`, so a trace may leave both the batch and the time unknown. A time of 0 is an
// error if it is known; if it only turns out so, the state stays as it was.
//
// Each layer of a stack has its own weights and state for each direction. They are listed layer by layer, forward
// before reverse. The weights of the first are "kernel", "recurrent_kernel" and "bias". The others add to those names
// the layer's number, if it is not 0, and the direction: "kernel_reverse", "kernel_1", "kernel_1_reverse".
#pragma once

#include <string>

#include "tapeflow/io/io.hpp"
#include "tapeflow/nn/initializers.hpp"
#include "tapeflow/nn/module.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// The options of LSTM and GRU.
struct RecurrentOptions {
  bool return_sequences = false;  ///< Whether the output is [batch, time, units], or just the one after the last step.
  initializers::Initializer kernel_initializer = initializers::glorot_uniform();  ///< For the weights of the input.
  initializers::Initializer recurrent_initializer = initializers::orthogonal();   ///< For the weights of the state.
  DType dtype = float32;                                                          ///< Of the weights and the input.
  int64_t layers = 1;  ///< How many are stacked. Each after the first reads the outputs of the one before it.
  /// Whether each layer also goes from the last step to the first. Its output is then 2 * units wide, forward first.
  bool bidirectional = false;
};

/// The result of `LSTM::run` and `GRU::run`.
struct RecurrentResult {
  /// The result that `operator()` gives too. Without `return_sequences` it is the top layer's final h in each
  /// direction.
  Tensor output;
  /// The final state of each layer and direction. Pass it to the next `run` to continue the same sequences forward.
  Tensors state;
};

namespace detail {

// The weights and the loop over time, which LSTM and GRU share. A Cell has the arithmetic of one time step.
class Recurrence {
 public:
  struct Cell;

  Recurrence(const Cell& cell, int64_t inputs, int64_t units, const RecurrentOptions& options);

  RecurrentResult run(const Tensor& x, const Tensors& state, const Tensor& mask) const;
  void list_parts(Parts& parts) const;
  Tensors weights_from_pytorch(const io::NamedTensors& tensors, const std::string& prefix) const;
  int64_t inputs() const { return kernel().shape()[0]; }
  int64_t units() const { return recurrent_kernel().shape()[0]; }
  RecurrentOptions options_for_rebuild() const;

  // A pass is one layer in one direction.
  const Variable& kernel(int64_t pass = 0) const;
  const Variable& recurrent_kernel(int64_t pass = 0) const;
  const Variable& bias(int64_t pass = 0) const;

 private:
  int64_t passes() const { return layers_ * directions_; }
  bool is_reverse(int64_t pass) const { return pass % directions_ == 1; }
  std::string name_of(int64_t pass, int which) const;
  const Variable& weight(int64_t pass, int which) const;
  Tensors starting_state(const Tensor& x, Tensors given) const;

  const Cell* cell_;
  bool return_sequences_;
  int64_t layers_;
  int64_t directions_;
  Variables weights_;  // Three for each pass.
};

}  // namespace detail

/// Long short-term memory. Its state is {h, c}, each [batch, units]. The gates of "kernel", "recurrent_kernel" and
/// "bias" are in the order input, forget, candidate, output; the forget gate's bias starts at one.
class LSTM : public Cloneable<LSTM> {
 public:
  /// Makes the weights.
  LSTM(int64_t inputs, int64_t units, const RecurrentOptions& options = {});

  /// Applies the layer from an initial state, by default zeros. Gives the output and the final state.
  /// `mask` is bool [batch, time], and false at padding. Such a step keeps the state, outputs zeros, and may hold NaN.
  RecurrentResult run(const Tensor& x, const Tensors& state = {}, const Tensor& mask = {}) const;

  /// Assigns the weights of a PyTorch layer with the same options, which are named PREFIXweight_ih_l0 and so on.
  void set_pytorch_weights(const io::NamedTensors& tensors, const std::string& prefix = "") const;

  /// The first layer's forward weights of the input, [inputs, 4 * units].
  Variable kernel() const { return recurrence_.kernel(); }
  /// Its weights of the state, [units, 4 * units].
  Variable recurrent_kernel() const { return recurrence_.recurrent_kernel(); }
  /// Its bias, [4 * units].
  Variable bias() const { return recurrence_.bias(); }

 protected:
  void list_parts(Parts& parts) const override { recurrence_.list_parts(parts); }
  Tensor forward(const Tensor& x) const override;
  LSTM rebuild() const override;

 private:
  detail::Recurrence recurrence_;
};

/// A gated recurrent unit. Its state is {h}, [batch, units]. The gates are in the order update, reset, candidate. The
/// reset gate acts after the recurrent product, so "bias" has a row for the input and one for the state.
class GRU : public Cloneable<GRU> {
 public:
  /// Makes the weights.
  GRU(int64_t inputs, int64_t units, const RecurrentOptions& options = {});

  /// Applies the layer from an initial state, by default zeros. Gives the output and the final state.
  /// `mask` is bool [batch, time], and false at padding. Such a step keeps the state, outputs zeros, and may hold NaN.
  RecurrentResult run(const Tensor& x, const Tensors& state = {}, const Tensor& mask = {}) const;

  /// Assigns the weights of a PyTorch layer with the same options, which are named PREFIXweight_ih_l0 and so on.
  void set_pytorch_weights(const io::NamedTensors& tensors, const std::string& prefix = "") const;

  /// The first layer's forward weights of the input, [inputs, 3 * units].
  Variable kernel() const { return recurrence_.kernel(); }
  /// Its weights of the state, [units, 3 * units].
  Variable recurrent_kernel() const { return recurrence_.recurrent_kernel(); }
  /// Its biases of the input and of the state, [2, 3 * units].
  Variable bias() const { return recurrence_.bias(); }

 protected:
  void list_parts(Parts& parts) const override { recurrence_.list_parts(parts); }
  Tensor forward(const Tensor& x) const override;
  GRU rebuild() const override;

 private:
  detail::Recurrence recurrence_;
};

}  // namespace tapeflow::nn
#pragma GCC visibility pop
