// LSTM and GRU. Each is a Cell, which computes one time step, and a Recurrence, which holds the weights and loops.
#include "tapeflow/nn/recurrent_layers.hpp"

#include "kernels/nn/lstm.hpp"
#include "lib/core/errors/fail.hpp"
#include "lib/nn/layers/fused_lstm.hpp"
#include "lib/nn/layers/layer_tools.hpp"
#include "lib/nn/module/layer_call.hpp"
#include "lib/ops/array/broadcast.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/trace/mode_of_inputs.hpp"
#include "lib/trace/trace_graph.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/transform/scan.hpp"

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

// From this length on, the loop over time is a scan. These are millions of instructions for a training step of
// LSTM(8, 16) on one sequence, unrolled / as a scan:
//
//   length   eager         traced, first call   traced, later calls
//       32    2.2 /  6.3    52 /  8.7           0.32 / 0.35
//      128    8.1 /  7.5   207 /  9.7           1.21 / 1.31
//      512   31.9 / 12.8   827 / 13.7           4.79 / 5.26
//
// An eager scan is traced on every call, and has made up for that at this length. So has that of a GRU (9.7 / 8.2), and
// that of LSTM(32, 64) on 32 sequences (104 / 100). An unrolled trace runs a little faster at any length, but beyond
// this one the wait for it becomes noticeable.
constexpr int64_t kShortestScan = 128;

using enum kernels::LstmGate;

// The order of the gates within the weights.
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

bool leads_to_user_graph(const Tracer* graph) {
  return graph != nullptr && (graph->is_user_graph() || static_cast<const TraceGraph*>(graph)->is_in_user_graph());
}

bool should_unroll(const Tensor& x) {
  const int64_t steps = x.shape().dim(1);
  if (steps == kUnknown) return false;
  if (steps < kShortestScan && !this_context.is_exporting_c) return true;

  // A Graph may be exported, and a loop cannot be. So a function needs another trace for a call inside a Graph.
  const std::shared_ptr<Tracer> graph = graph_for_inputs({&x, 1});
  const bool may_be_exported = leads_to_user_graph(graph.get());
  if (graph != nullptr) graph->guard([=] { return leads_to_user_graph(this_context.tracer) == may_be_exported; });
  return may_be_exported;
}

Tensor swap_batch_and_time(const Tensor& x) { return transpose(x, {1, 0, 2}); }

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
  // The batch size may be unknown until the graph runs.
  const auto batch_and_units = [&] { return concat({dims_between(x, 0, 1), IntList(units()).tensor()}, 0); };
  if (given.empty()) {
    const Tensor zero_state = reshape_like(zeros(batch_and_units(), x.dtype()), x, 1, {units()});
    return Tensors(cell_->state_size, zero_state);
  }

  if (given.size() != cell_->state_size) {
    fail("{}: its state is {} tensors, not {}", cell_->name, cell_->state_size, given.size());
  }
  const Shape wanted = {x.shape().dim(0), units()};
  for (Tensor& part : given) {
    if (part.dtype() != x.dtype() || !part.shape().is_compatible_with(wanted)) {
      fail("{}: its state must be {}, not {}", cell_->name, describe(x.dtype(), wanted), describe(part));
    }
    // Otherwise a batch of one would be broadcast to the size of the other.
    const bool batches_are_known = wanted.is_fully_defined() && part.shape().is_fully_defined();
    if (!batches_are_known) part = require_shape_at_run_time(part, batch_and_units());
  }
  return given;
}

RecurrentResult Recurrence::run(const Tensor& x, Tensors state) const {
  check_input(cell_->name, x, kernel.dtype(), inputs(), {"batch", "time"});
  if (x.shape().dim(1) == 0) fail("{}: the extent of time must not be 0, but the input is {}", cell_->name, x.shape());
  state = starting_state(x, std::move(state));

  // The variables are read once, not at every time step.
  const Tensors biases = cell_->has_recurrent_bias ? unstack(bias) : Tensors{bias, Tensor()};
  const Tensor& input_bias = biases[0];
  const Tensor& state_bias = biases[1];
  const Tensor input_weights = kernel;
  const Tensor state_weights = recurrent_kernel;
  if (cell_ == &kLstm) {
    const Tensors inputs = {x, input_weights, state_weights, input_bias, state[0], state[1]};
    if (can_fuse_lstm(inputs)) return fused_lstm(inputs, return_sequences_);
  }

  const auto advance = [&](const Tensors& now, const Tensor& from_input) {
    return cell_->step(from_input, project(now[0], state_weights, state_bias), now);
  };

  // The inputs do not depend on the state, so one large product serves all the time steps.
  if (should_unroll(x)) {
    Tensors outputs;
    for (const Tensor& from_input : unstack(project(x, input_weights, input_bias), 1)) {
      state = advance(state, from_input);
      if (return_sequences_) outputs.push_back(state[0]);
    }
    return {.output = return_sequences_ ? stack(outputs, 1) : state[0], .state = state};
  }

  // A scan goes along the first axis. Time is moved there before the product, which usually widens the input.
  const auto body = [&](const Tensors& now, const Tensor& from_input) {
    const Tensors next = advance(now, from_input);
    return std::pair(next, return_sequences_ ? Tensors{next[0]} : Tensors{});
  };
  const auto [last, outputs] = scan(body, state, project(swap_batch_and_time(x), input_weights, input_bias));
  return {.output = return_sequences_ ? swap_batch_and_time(outputs[0]) : last[0], .state = last};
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
