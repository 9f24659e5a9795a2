// The recurrent layers LSTM and GRU.
//
// Their input is [batch, time, inputs], and their weights are laid out as in Keras. See docs/guide/sequences.md for
// examples.
//
// A stacked or bidirectional layer has weights and a state for each layer and direction. These are listed layer by
// layer, forward before reverse. The weights of the first are named "kernel", "recurrent_kernel" and "bias". The others
// add the layer's number, if it is not 0, and the direction: "kernel_reverse", "kernel_1", "kernel_1_reverse".
//
// The time steps are unrolled if there are fewer than 128, or in a Graph that knows their number. Otherwise they run as
// a `scan`, so a trace may leave both the batch size and the time unknown. An input with no time steps throws, unless
// that shows only when a graph runs. The state then stays as it was.
#pragma once

#include <string>

#include "tapeflow/io/io.hpp"
#include "tapeflow/nn/initializers.hpp"
#include "tapeflow/nn/module.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// The options of LSTM and GRU.
struct RecurrentOptions {
  /// Whether the output has every step, [batch, time, units], or only the last, [batch, units].
  bool return_sequences = false;
  /// Initialises the weights that multiply the input.
  initializers::Initializer kernel_initializer = initializers::glorot_uniform();
  /// Initialises the weights that multiply the state.
  initializers::Initializer recurrent_initializer = initializers::orthogonal();
  DType dtype = float32;  ///< The dtype of the weights and of the input.
  int64_t layers = 1;     ///< How many layers are stacked. Each after the first reads the outputs of the one before it.
  /// Whether each layer also runs from the last step to the first. Its output is then 2 * units wide, forward first.
  bool bidirectional = false;
};

/// The result of `LSTM::run` and `GRU::run`.
struct RecurrentResult {
  /// What calling the layer returns. Without `return_sequences` it is the top layer's final h in each direction.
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

/// A long short-term memory layer. Its state is {h, c}, each [batch, units]. Within each weight the gates are in the
/// order input, forget, candidate, output. The forget gate's bias starts at one.
class LSTM : public Cloneable<LSTM> {
 public:
  /// Creates a layer with `inputs` features in each time step, and a state of `units` features.
  LSTM(int64_t inputs, int64_t units, const RecurrentOptions& options = {});

  /// Applies the layer to `x`, [batch, time, inputs], and returns the output and the final state. The initial `state`
  /// has the form of the final one, and is zeros if it is empty.
  ///
  /// `mask` is boolean [batch, time], and false at padding. At such a step the state stays as it is and the output is
  /// zeros. The input there may hold NaN.
  RecurrentResult run(const Tensor& x, const Tensors& state = {}, const Tensor& mask = {}) const;

  /// Assigns the weights of a PyTorch layer with the same sizes and options. With the prefix "encoder.", they are read
  /// from "encoder.weight_ih_l0" and so on. Throws if they do not fit this layer.
  void set_pytorch_weights(const io::NamedTensors& tensors, const std::string& prefix = "") const;

  /// The weights that multiply the input, [inputs, 4 * units], of the first layer's forward direction.
  Variable kernel() const { return recurrence_.kernel(); }
  /// The weights that multiply the state, [units, 4 * units], of the first layer's forward direction.
  Variable recurrent_kernel() const { return recurrence_.recurrent_kernel(); }
  /// The bias, [4 * units], of the first layer's forward direction.
  Variable bias() const { return recurrence_.bias(); }

 protected:
  void list_parts(Parts& parts) const override { recurrence_.list_parts(parts); }
  Tensor forward(const Tensor& x) const override;
  LSTM rebuild() const override;

 private:
  detail::Recurrence recurrence_;
};

/// A gated recurrent unit layer. Its state is {h}, [batch, units]. Within each weight the gates are in the order
/// update, reset, candidate. The reset gate acts after the recurrent product, so the bias has a row for the input and
/// one for the state.
class GRU : public Cloneable<GRU> {
 public:
  /// Creates a layer with `inputs` features in each time step, and a state of `units` features.
  GRU(int64_t inputs, int64_t units, const RecurrentOptions& options = {});

  /// Applies the layer to `x`, [batch, time, inputs], and returns the output and the final state. The initial `state`
  /// has the form of the final one, and is zeros if it is empty.
  ///
  /// `mask` is boolean [batch, time], and false at padding. At such a step the state stays as it is and the output is
  /// zeros. The input there may hold NaN.
  RecurrentResult run(const Tensor& x, const Tensors& state = {}, const Tensor& mask = {}) const;

  /// Assigns the weights of a PyTorch layer with the same sizes and options. With the prefix "encoder.", they are read
  /// from "encoder.weight_ih_l0" and so on. Throws if they do not fit this layer.
  void set_pytorch_weights(const io::NamedTensors& tensors, const std::string& prefix = "") const;

  /// The weights that multiply the input, [inputs, 3 * units], of the first layer's forward direction.
  Variable kernel() const { return recurrence_.kernel(); }
  /// The weights that multiply the state, [units, 3 * units], of the first layer's forward direction.
  Variable recurrent_kernel() const { return recurrence_.recurrent_kernel(); }
  /// The biases of the input and of the state, [2, 3 * units], of the first layer's forward direction.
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
