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

struct detail::Recurrence::Cell {
  std::string_view name;
  int64_t gates;
  size_t state_size;
  bool has_recurrent_bias;
  Tensor (*first_bias)(const Shape& shape, DType dtype);
  // Takes the gates' terms from the input and from the state, and gives the next state with the output first.
  Tensors (*step)(const Tensor& from_input, const Tensor& from_state, const Tensors& state);
};

namespace {

// An open forget gate lets gradients reach early steps from the start of training.
Tensor lstm_first_bias(const Shape& shape, DType dtype) { return repeat(constant({0, 1, 0, 0}, dtype), shape[0] / 4); }

Tensors lstm_step(const Tensor& from_input, const Tensor& from_state, const Tensors& state) {
  const Tensors gates = split(from_input + from_state, 4, 1);
  const Tensor memory = sigmoid(gates[1]) * state[1] + sigmoid(gates[0]) * tanh(gates[2]);
  return {sigmoid(gates[3]) * tanh(memory), memory};
}

Tensor gru_first_bias(const Shape& shape, DType dtype) { return zeros(shape, dtype); }

Tensors gru_step(const Tensor& from_input, const Tensor& from_state, const Tensors& state) {
  const Tensors input = split(from_input, 3, 1);
  const Tensors hidden = split(from_state, 3, 1);
  const Tensor update = sigmoid(input[0] + hidden[0]);
  const Tensor reset = sigmoid(input[1] + hidden[1]);
  const Tensor candidate = tanh(input[2] + reset * hidden[2]);
  return {candidate + update * (state[0] - candidate)};
}

constexpr detail::Recurrence::Cell kLstm = {.name = "LSTM",
                                            .gates = 4,
                                            .state_size = 2,
                                            .has_recurrent_bias = false,
                                            .first_bias = lstm_first_bias,
                                            .step = lstm_step};
constexpr detail::Recurrence::Cell kGru = {.name = "GRU",
                                           .gates = 3,
                                           .state_size = 1,
                                           .has_recurrent_bias = true,
                                           .first_bias = gru_first_bias,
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
  bias =
      make_weight(cell.name, "bias", cell.has_recurrent_bias ? Shape{2, width} : Shape{width}, dtype, cell.first_bias);
}

void Recurrence::list_parts(Parts& parts) const {
  parts.add("kernel", kernel);
  parts.add("recurrent_kernel", recurrent_kernel);
  parts.add("bias", bias);
}

RecurrentOptions Recurrence::blank_options() const {
  return {return_sequences_, initializers::zeros(), initializers::zeros(), kernel.dtype()};
}

Tensors Recurrence::starting_state(const Tensor& x, Tensors given) const {
  if (given.empty()) {
    const Tensor blank = zeros(concat({dims_between(x, 0, 1), IntList(units()).tensor()}, 0), x.dtype());
    return Tensors(cell_->state_size, reshape_like(blank, x, 1, {units()}));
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
  if (x.shape().dim(1) < 1)
    fail("{}: the extent of time must be known and not 0, but the input is {}", cell_->name, x.shape());
  state = starting_state(x, std::move(state));

  const Tensors biases = cell_->has_recurrent_bias ? unstack(bias) : Tensors{bias, Tensor()};
  const Tensor state_weights = recurrent_kernel;
  Tensors outputs;
  // The inputs do not depend on the state, so one large product serves all the steps.
  for (const Tensor& from_input : unstack(project(x, kernel, biases[0]), 1)) {
    state = cell_->step(from_input, project(state[0], state_weights, biases[1]), state);
    if (return_sequences_) outputs.push_back(state[0]);
  }
  return {return_sequences_ ? stack(outputs, 1) : state[0], state};
}

}  // namespace detail

LSTM::LSTM(int64_t inputs, int64_t units, const RecurrentOptions& options)
    : recurrence_(kLstm, inputs, units, options) {}

RecurrentResult LSTM::run(const Tensor& x, const Tensors& state) const {
  const LayerCall call(*this);
  return recurrence_.run(x, state);
}

Tensor LSTM::forward(const Tensor& x) const { return run(x).output; }
LSTM LSTM::rebuild() const { return {recurrence_.inputs(), recurrence_.units(), recurrence_.blank_options()}; }

GRU::GRU(int64_t inputs, int64_t units, const RecurrentOptions& options) : recurrence_(kGru, inputs, units, options) {}

RecurrentResult GRU::run(const Tensor& x, const Tensors& state) const {
  const LayerCall call(*this);
  return recurrence_.run(x, state);
}

Tensor GRU::forward(const Tensor& x) const { return run(x).output; }
GRU GRU::rebuild() const { return {recurrence_.inputs(), recurrence_.units(), recurrence_.blank_options()}; }

}  // namespace tapeflow::nn
