// LSTM and GRU. Each is a Cell, which computes one time step, and a Recurrence, which holds the weights and loops.
#include "tapeflow/nn/recurrent_layers.hpp"

#include "lib/core/errors/fail.hpp"
#include "lib/nn/layers/layer_tools.hpp"
#include "lib/nn/module/layer_call.hpp"
#include "lib/ops/support/extents.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/math.hpp"

namespace tapeflow::nn {

/// What tells one kind of recurrent layer from another.
struct detail::Recurrence::Cell {
  std::string_view name;
  int64_t gates;
  size_t state_size;        // The number of tensors in the state.
  bool has_recurrent_bias;  // Whether the product with the state has a bias of its own.
  Tensor (*initial_bias)(const Shape& shape, DType dtype);
  /// Takes the projections of the input and of the previous output, each [batch, gates * units]. Gives the next state,
  /// whose first tensor is the output.
  Tensors (*step)(const Tensor& from_input, const Tensor& from_state, const Tensors& state);
};

namespace {

// The order of the gates within the weights.
enum LstmGate { kLstmInput, kLstmForget, kLstmCandidate, kLstmOutput, kLstmGates };
enum GruGate { kGruUpdate, kGruReset, kGruCandidate, kGruGates };

// The forget gate starts open, so that gradients reach the early time steps from the start of training.
Tensor lstm_initial_bias(const Shape& shape, DType dtype) {
  const int64_t units = shape[0] / kLstmGates;
  return repeat(constant({0, 1, 0, 0}, dtype), units);
}

Tensors lstm_step(const Tensor& from_input, const Tensor& from_state, const Tensors& state) {
  const Tensor& previous_memory = state[1];
  const Tensors gates = split(from_input + from_state, int64_t{kLstmGates}, 1);
  const Tensor memory =
      sigmoid(gates[kLstmForget]) * previous_memory + sigmoid(gates[kLstmInput]) * tanh(gates[kLstmCandidate]);
  const Tensor output = sigmoid(gates[kLstmOutput]) * tanh(memory);
  return {output, memory};
}

Tensor gru_initial_bias(const Shape& shape, DType dtype) { return zeros(shape, dtype); }

Tensors gru_step(const Tensor& from_input, const Tensor& from_state, const Tensors& state) {
  const Tensor& previous_output = state[0];
  const Tensors input = split(from_input, int64_t{kGruGates}, 1);
  const Tensors hidden = split(from_state, int64_t{kGruGates}, 1);
  const Tensor update = sigmoid(input[kGruUpdate] + hidden[kGruUpdate]);
  const Tensor reset = sigmoid(input[kGruReset] + hidden[kGruReset]);
  const Tensor candidate = tanh(input[kGruCandidate] + reset * hidden[kGruCandidate]);
  return {candidate + update * (previous_output - candidate)};
}

constexpr detail::Recurrence::Cell kLstm = {.name = "LSTM",
                                            .gates = kLstmGates,
                                            .state_size = 2,
                                            .has_recurrent_bias = false,
                                            .initial_bias = lstm_initial_bias,
                                            .step = lstm_step};
constexpr detail::Recurrence::Cell kGru = {.name = "GRU",
                                           .gates = kGruGates,
                                           .state_size = 1,
                                           .has_recurrent_bias = true,
                                           .initial_bias = gru_initial_bias,
                                           .step = gru_step};

}  // namespace

namespace detail {

Recurrence::Recurrence(const Cell& cell, int64_t inputs, int64_t units, const RecurrentOptions& options)
    : cell_(&cell), return_sequences_(options.return_sequences) {
  check_sizes(cell.name, {{"inputs", inputs}, {"units", units}});
  const int64_t width = cell.gates * units;
  const DType dtype = options.dtype;
  kernel = make_weight(cell.name, "kernel", {inputs, width}, dtype, options.kernel_initializer);
  recurrent_kernel = make_weight(cell.name, "recurrent_kernel", {units, width}, dtype, options.recurrent_initializer);
  const Shape bias_shape = cell.has_recurrent_bias ? Shape{2, width} : Shape{width};
  bias = make_weight(cell.name, "bias", bias_shape, dtype, cell.initial_bias);
}

void Recurrence::list_parts(Parts& parts) const {
  parts.add("kernel", kernel);
  parts.add("recurrent_kernel", recurrent_kernel);
  parts.add("bias", bias);
}

RecurrentOptions Recurrence::options_for_rebuild() const {
  return {.return_sequences = return_sequences_,
          .kernel_initializer = initializers::zeros(),
          .recurrent_initializer = initializers::zeros(),
          .dtype = kernel.dtype()};
}

Tensors Recurrence::starting_state(const Tensor& x, Tensors given) const {
  if (given.empty()) {
    // The batch size may be unknown until the graph runs.
    const Tensor batch_and_units = concat({dims_between(x, 0, 1), IntList(units()).tensor()}, 0);
    const Tensor zero_state = reshape_like(zeros(batch_and_units, x.dtype()), x, 1, {units()});
    return Tensors(cell_->state_size, zero_state);
  }

  if (given.size() != cell_->state_size) {
    fail("{}: its state is {} tensors, not {}", cell_->name, cell_->state_size, given.size());
  }
  const Shape wanted = {x.shape().dim(0), units()};
  for (const Tensor& part : given) {
    if (part.dtype() != x.dtype() || !part.shape().is_compatible_with(wanted)) {
      fail("{}: its state must be {}, not {}", cell_->name, describe(x.dtype(), wanted), describe(part));
    }
  }
  return given;
}

RecurrentResult Recurrence::run(const Tensor& x, Tensors state) const {
  check_input(cell_->name, x, kernel.dtype(), inputs(), {"batch", "time"});
  if (x.shape().dim(1) < 1) {
    fail("{}: the extent of time must be known and not 0, but the input is {}", cell_->name, x.shape());
  }
  state = starting_state(x, std::move(state));

  // The variables are read once, not at every time step.
  const Tensors biases = cell_->has_recurrent_bias ? unstack(bias) : Tensors{bias, Tensor()};
  const Tensor& input_bias = biases[0];
  const Tensor& state_bias = biases[1];
  const Tensor state_weights = recurrent_kernel;

  // The inputs do not depend on the state, so one large product serves all the time steps.
  const Tensors projected_inputs = unstack(project(x, kernel, input_bias), 1);
  Tensors outputs;
  for (const Tensor& from_input : projected_inputs) {
    const Tensor from_state = project(state[0], state_weights, state_bias);
    state = cell_->step(from_input, from_state, state);
    if (return_sequences_) outputs.push_back(state[0]);
  }
  return {.output = return_sequences_ ? stack(outputs, 1) : state[0], .state = state};
}

}  // namespace detail

LSTM::LSTM(int64_t inputs, int64_t units, const RecurrentOptions& options)
    : recurrence_(kLstm, inputs, units, options) {}

RecurrentResult LSTM::run(const Tensor& x, const Tensors& state) const {
  const LayerCall call(*this);
  return recurrence_.run(x, state);
}

Tensor LSTM::forward(const Tensor& x) const { return run(x).output; }
LSTM LSTM::rebuild() const { return {recurrence_.inputs(), recurrence_.units(), recurrence_.options_for_rebuild()}; }

GRU::GRU(int64_t inputs, int64_t units, const RecurrentOptions& options) : recurrence_(kGru, inputs, units, options) {}

RecurrentResult GRU::run(const Tensor& x, const Tensors& state) const {
  const LayerCall call(*this);
  return recurrence_.run(x, state);
}

Tensor GRU::forward(const Tensor& x) const { return run(x).output; }
GRU GRU::rebuild() const { return {recurrence_.inputs(), recurrence_.units(), recurrence_.options_for_rebuild()}; }

}  // namespace tapeflow::nn
