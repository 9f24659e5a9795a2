// Layers that go through sequences, [batch, time, inputs], step by step. The weights are laid out as in Keras.
//
// The steps are unrolled if there are fewer than 128, and in a Graph that knows their number, so that it can be
// exported. Otherwise they run as a `scan`, so a trace may leave both the batch and the time unknown. A time of 0 is an
// error if it is known; if it only turns out so, the state stays as it was.
#pragma once

#include "tapeflow/nn/initializers.hpp"
#include "tapeflow/nn/module.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// The options of LSTM and GRU.
struct RecurrentOptions {
  bool return_sequences = false;  ///< Whether the output is [batch, time, units], rather than just the last step's.
  initializers::Initializer kernel_initializer = initializers::glorot_uniform();  ///< For the weights of the input.
  initializers::Initializer recurrent_initializer = initializers::orthogonal();   ///< For the weights of the state.
  DType dtype = float32;                                                          ///< Of the weights and the input.
};

/// The result of `LSTM::run` and `GRU::run`.
struct RecurrentResult {
  Tensor output;  ///< The result that `operator()` gives too.
  Tensors state;  ///< The state after the last step. Pass it to the next `run` to continue the same sequences.
};

namespace detail {

// The weights and the loop over time, which LSTM and GRU share. A Cell has the arithmetic of one time step.
class Recurrence {
 public:
  struct Cell;

  Recurrence(const Cell& cell, int64_t inputs, int64_t units, const RecurrentOptions& options);

  RecurrentResult run(const Tensor& x, Tensors state) const;
  void list_parts(Parts& parts) const;
  int64_t inputs() const { return kernel.shape()[0]; }
  int64_t units() const { return recurrent_kernel.shape()[0]; }
  RecurrentOptions options_for_rebuild() const;

  Variable kernel;
  Variable recurrent_kernel;
  Variable bias;

 private:
  Tensors starting_state(const Tensor& x, Tensors given) const;

  const Cell* cell_;
  bool return_sequences_;
};

}  // namespace detail

/// Long short-term memory. Its state is {h, c}, each [batch, units]. The gates of "kernel", "recurrent_kernel" and
/// "bias" are in the order input, forget, candidate, output; the forget gate's bias starts at one.
class LSTM : public Cloneable<LSTM> {
 public:
  /// Makes the weights.
  LSTM(int64_t inputs, int64_t units, const RecurrentOptions& options = {});

  /// Applies the layer from an initial state, by default zeros. Gives the output and the final state.
  RecurrentResult run(const Tensor& x, const Tensors& state = {}) const;

  /// The weights of the input, [inputs, 4 * units].
  Variable kernel() const { return recurrence_.kernel; }
  /// The weights of the state, [units, 4 * units].
  Variable recurrent_kernel() const { return recurrence_.recurrent_kernel; }
  /// The bias, [4 * units].
  Variable bias() const { return recurrence_.bias; }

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
  RecurrentResult run(const Tensor& x, const Tensors& state = {}) const;

  /// The weights of the input, [inputs, 3 * units].
  Variable kernel() const { return recurrence_.kernel; }
  /// The weights of the state, [units, 3 * units].
  Variable recurrent_kernel() const { return recurrence_.recurrent_kernel; }
  /// The biases of the input and of the state, [2, 3 * units].
  Variable bias() const { return recurrence_.bias; }

 protected:
  void list_parts(Parts& parts) const override { recurrence_.list_parts(parts); }
  Tensor forward(const Tensor& x) const override;
  GRU rebuild() const override;

 private:
  detail::Recurrence recurrence_;
};

}  // namespace tapeflow::nn
#pragma GCC visibility pop
