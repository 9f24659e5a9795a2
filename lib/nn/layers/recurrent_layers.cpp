// LSTM and GRU. Each is a Cell, which computes one time step, and a Recurrence, which holds the weights and loops.
#include "tapeflow/nn/recurrent_layers.hpp"

#include <set>
#include <span>

#include "kernels/nn/recurrent.hpp"
#include "lib/core/errors/fail.hpp"
#include "lib/nn/layers/fused_recurrence.hpp"
#include "lib/nn/layers/layer_tools.hpp"
#include "lib/nn/module/layer_call.hpp"
#include "lib/ops/array/broadcast.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/trace/mode_of_inputs.hpp"
#include "lib/trace/trace_graph.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/transform/scan.hpp"

namespace tapeflow::nn {

/// What tells one kind of recurrent layer from another.
struct detail::Recurrence::Cell {
  std::string_view name;
  kernels::CellKind kind;
  int64_t gates;
  size_t state_size;        // The number of tensors in the state.
  bool has_recurrent_bias;  // Whether the product with the state has a bias of its own.
  Tensor (*initial_bias)(const Shape& shape, DType dtype);
  /// Takes the projections of the input and of the previous output, each [batch, gates * units]. Gives the next state,
  /// whose first tensor is the output.
  Tensors (*step)(const Tensor& from_input, const Tensor& from_state, const Tensors& state);
  /// Reorders the gates along the last axis, from PyTorch's order.
  Tensor (*gates_from_pytorch)(const Tensor& weights);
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
using enum kernels::GruGate;
using Cell = detail::Recurrence::Cell;

// The order of the weights of one pass.
enum { kPassKernel, kPassRecurrentKernel, kPassBias, kWeightsPerPass };
constexpr std::string_view kWeightNames[] = {"kernel", "recurrent_kernel", "bias"};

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

// PyTorch has the reset gate before the update gate.
Tensor gru_gates_from_pytorch(const Tensor& weights) {
  const Tensors gates = split(weights, int64_t{kGruGates}, -1);
  return concat({gates[1], gates[0], gates[2]}, -1);
}

constexpr Cell kLstm = {.name = "LSTM",
                        .kind = kernels::CellKind::lstm,
                        .gates = kLstmGates,
                        .state_size = 2,
                        .has_recurrent_bias = false,
                        .initial_bias = lstm_initial_bias,
                        .step = lstm_step,
                        .gates_from_pytorch = [](const Tensor& weights) { return weights; }};
constexpr Cell kGru = {.name = "GRU",
                       .kind = kernels::CellKind::gru,
                       .gates = kGruGates,
                       .state_size = 1,
                       .has_recurrent_bias = true,
                       .initial_bias = gru_initial_bias,
                       .step = gru_step,
                       .gates_from_pytorch = gru_gates_from_pytorch};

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

/// The mask as [batch, time, 1], with the extents that are known of `x`.
Tensor checked_mask(std::string_view layer, const Tensor& mask, const Tensor& x) {
  const Shape wanted = sub_shape(x.shape(), 0, 2);
  if (mask.dtype() != boolean || !mask.shape().is_compatible_with(wanted)) {
    fail("{}: the mask must be {}, true at the steps that count, not {}", layer, describe(boolean, wanted),
         describe(mask));
  }
  return reshape_like(require_shape_at_run_time(mask, dims_between(x, 0, 2)), x, 2, {1});
}

/// A pass as separate ops, which can be recorded and traced. Its input must be finite at the masked steps.
RecurrentResult run_steps(const Cell& cell, const RecurrentPass& pass) {
  const Tensors biases = cell.has_recurrent_bias ? unstack(pass.bias) : Tensors{pass.bias, Tensor()};
  const Tensor& input_bias = biases[0];
  const Tensor& state_bias = biases[1];
  const bool has_mask = pass.mask.defined();
  Tensors state(pass.state.begin(), pass.state.end());

  // `counts` is one step of the mask, if there is one.
  const auto advance = [&](const Tensors& now, const Tensor& from_input, const Tensor& counts) {
    Tensors next = cell.step(from_input, project(now[0], pass.recurrent_kernel, state_bias), now);
    for (size_t i = 0; has_mask && i < next.size(); ++i) next[i] = where(counts, next[i], now[i]);
    return next;
  };

  // The inputs do not depend on the state, so one large product serves all the time steps.
  if (should_unroll(pass.x)) {
    const Tensors from_inputs = unstack(project(pass.x, pass.kernel, input_bias), 1);
    const size_t steps = from_inputs.size();
    const Tensors counts = has_mask ? unstack(pass.mask, 1) : Tensors(steps);
    Tensors outputs(steps);
    for (size_t i = 0; i < steps; ++i) {
      const size_t step = pass.reverse ? steps - 1 - i : i;
      state = advance(state, from_inputs[step], counts[step]);
      if (pass.return_sequences) outputs[step] = state[0];
    }
    return {.output = pass.return_sequences ? stack(outputs, 1) : state[0], .state = state};
  }

  // A scan goes along the first axis. Time is moved there before the product, which usually widens the input.
  Tensors sequences = {project(swap_batch_and_time(pass.x), pass.kernel, input_bias)};
  if (has_mask) sequences.push_back(swap_batch_and_time(pass.mask));
  const auto body = [&](const Tensors& now, const Tensors& step) {
    const Tensors next = advance(now, step[0], has_mask ? step[1] : Tensor());
    return std::pair(next, pass.return_sequences ? Tensors{next[0]} : Tensors{});
  };
  const auto [last, outputs] = scan(body, state, sequences, {.reverse = pass.reverse});
  return {.output = pass.return_sequences ? swap_batch_and_time(outputs[0]) : last[0], .state = last};
}

RecurrentResult run_pass(const Cell& cell, RecurrentPass pass) {
  if (can_fuse(cell.kind, pass)) return run_fused(cell.kind, pass);
  if (!pass.mask.defined()) return run_steps(cell, pass);

  // The separate ops compute the masked steps too, and their gradients would be zero times the NaN of the padding.
  if (!pass.is_padded_with_zeros) pass.x = where(pass.mask, pass.x, 0);
  RecurrentResult result = run_steps(cell, pass);
  if (pass.return_sequences) result.output = where(pass.mask, std::move(result.output), 0);
  return result;
}

void append(Tensors& list, const Tensors& more) { list.insert(list.end(), more.begin(), more.end()); }

}  // namespace

namespace detail {

Recurrence::Recurrence(const Cell& cell, int64_t inputs, int64_t units, const RecurrentOptions& options)
    : cell_(&cell),
      return_sequences_(options.return_sequences),
      layers_(options.layers),
      directions_(options.bidirectional ? 2 : 1) {
  check_sizes(cell.name, {{"inputs", inputs}, {"units", units}, {"layers", layers_}});
  const int64_t width = cell.gates * units;
  for (int64_t pass = 0; pass < passes(); ++pass) {
    const auto add_weight = [&](int which, const Shape& shape, const initializers::Initializer& initializer) {
      weights_.push_back(make_weight(cell.name, name_of(pass, which), shape, options.dtype, initializer));
    };
    const bool is_first_layer = pass < directions_;
    add_weight(kPassKernel, {is_first_layer ? inputs : directions_ * units, width}, options.kernel_initializer);
    add_weight(kPassRecurrentKernel, {units, width}, options.recurrent_initializer);
    add_weight(kPassBias, cell.has_recurrent_bias ? Shape{2, width} : Shape{width}, cell.initial_bias);
  }
}

std::string Recurrence::name_of(int64_t pass, int which) const {
  std::string name(kWeightNames[which]);
  if (pass >= directions_) name += fmt::format("_{}", pass / directions_);
  if (is_reverse(pass)) name += "_reverse";
  return name;
}

const Variable& Recurrence::weight(int64_t pass, int which) const {
  if (weights_.empty()) fail("{}: the layer was moved from, and has no weights", cell_->name);
  return weights_[pass * kWeightsPerPass + which];
}

const Variable& Recurrence::kernel(int64_t pass) const { return weight(pass, kPassKernel); }
const Variable& Recurrence::recurrent_kernel(int64_t pass) const { return weight(pass, kPassRecurrentKernel); }
const Variable& Recurrence::bias(int64_t pass) const { return weight(pass, kPassBias); }

void Recurrence::list_parts(Parts& parts) const {
  for (int i = 0; i < std::ssize(weights_); ++i)
    parts.add(name_of(i / kWeightsPerPass, i % kWeightsPerPass), weights_[i]);
}

Tensors Recurrence::weights_from_pytorch(const io::NamedTensors& tensors, const std::string& prefix) const {
  const ScopeGuard eagerly = init_scope();
  const DType dtype = kernel().dtype();
  const int64_t width = cell_->gates * units();
  const bool has_biases = tensors.contains(prefix + "bias_ih_l0");
  std::set<std::string> used_names;
  Tensors weights;
  for (int64_t pass = 0; pass < passes(); ++pass) {
    const auto read = [&](std::string_view part, const Shape& shape) {
      const std::string name =
          fmt::format("{}{}_l{}{}", prefix, part, pass / directions_, is_reverse(pass) ? "_reverse" : "");
      const Tensor& value = tensors.at(name);
      if (value.dtype() != dtype || value.shape() != shape) {
        fail("{}: PyTorch's \"{}\" is {}, but this layer needs {}", cell_->name, name, describe(value),
             describe(dtype, shape));
      }
      used_names.insert(name);
      return cell_->gates_from_pytorch(transpose(value));
    };
    weights.push_back(read("weight_ih", {width, kernel(pass).shape()[0]}));
    weights.push_back(read("weight_hh", {width, units()}));
    const Tensor input_bias = has_biases ? read("bias_ih", {width}) : zeros({width}, dtype);
    const Tensor state_bias = has_biases ? read("bias_hh", {width}) : zeros({width}, dtype);
    weights.push_back(cell_->has_recurrent_bias ? stack({input_bias, state_bias}) : input_bias + state_bias);
  }

  // The first layers of a deeper stack, or one of two directions, would load without any other sign.
  for (const auto& [name, value] : tensors) {
    const bool is_of_this_layer = name.starts_with(prefix + "weight_h") || name.starts_with(prefix + "bias_hh_l");
    if (is_of_this_layer && !used_names.contains(name)) {
      fail("{}: PyTorch's \"{}\" has no place in a layer with .layers = {} and .bidirectional = {}", cell_->name, name,
           layers_, directions_ == 2);
    }
  }
  return weights;
}

RecurrentOptions Recurrence::options_for_rebuild() const {
  return {.return_sequences = return_sequences_,
          .kernel_initializer = initializers::zeros(),
          .recurrent_initializer = initializers::zeros(),
          .dtype = kernel().dtype(),
          .layers = layers_,
          .bidirectional = directions_ == 2};
}

Tensors Recurrence::starting_state(const Tensor& x, Tensors given) const {
  // The batch size may be unknown until the graph runs.
  const auto batch_and_units = [&] { return concat({dims_between(x, 0, 1), IntList(units()).tensor()}, 0); };
  const size_t count = passes() * cell_->state_size;
  if (given.empty()) {
    const Tensor zero_state = reshape_like(zeros(batch_and_units(), x.dtype()), x, 1, {units()});
    return Tensors(count, zero_state);
  }

  if (given.size() != count) {
    fail("{}: its state is {} tensors, not {}: {} for each layer and direction", cell_->name, count, given.size(),
         cell_->state_size);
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

RecurrentResult Recurrence::run(const Tensor& x, const Tensors& state, const Tensor& mask) const {
  check_input(cell_->name, x, kernel().dtype(), inputs(), {"batch", "time"});
  if (x.shape().dim(1) == 0) fail("{}: the extent of time must not be 0, but the input is {}", cell_->name, x.shape());
  const Tensors first_state = starting_state(x, state);
  const Tensor step_mask = mask.defined() ? checked_mask(cell_->name, mask, x) : Tensor();

  // The variables are read once, not at every time step.
  const auto run_one = [&](int64_t pass, const Tensor& input) {
    const int64_t layer = pass / directions_;
    const auto own_state = std::span(first_state).subspan(pass * cell_->state_size, cell_->state_size);
    return run_pass(*cell_, {.x = input,
                             .mask = step_mask,
                             .kernel = kernel(pass),
                             .recurrent_kernel = recurrent_kernel(pass),
                             .bias = bias(pass),
                             .state = own_state,
                             .reverse = is_reverse(pass),
                             .return_sequences = return_sequences_ || layer + 1 < layers_,
                             .is_padded_with_zeros = layer > 0});
  };
  const auto run_layer = [&](int64_t layer, const Tensor& input) {
    RecurrentResult forward = run_one(layer * directions_, input);
    if (directions_ == 1) return forward;
    const RecurrentResult reverse = run_one(layer * directions_ + 1, input);
    forward.output = concat({forward.output, reverse.output}, -1);
    append(forward.state, reverse.state);
    return forward;
  };

  RecurrentResult result = run_layer(0, x);
  for (int64_t layer = 1; layer < layers_; ++layer) {
    const RecurrentResult above = run_layer(layer, result.output);
    result.output = above.output;
    append(result.state, above.state);
  }
  return result;
}

}  // namespace detail

LSTM::LSTM(int64_t inputs, int64_t units, const RecurrentOptions& options)
    : recurrence_(kLstm, inputs, units, options) {}

RecurrentResult LSTM::run(const Tensor& x, const Tensors& state, const Tensor& mask) const {
  const LayerCall call(*this);
  return recurrence_.run(x, state, mask);
}

void LSTM::set_pytorch_weights(const io::NamedTensors& tensors, const std::string& prefix) const {
  set_weights(recurrence_.weights_from_pytorch(tensors, prefix));
}

Tensor LSTM::forward(const Tensor& x) const { return run(x).output; }
LSTM LSTM::rebuild() const { return {recurrence_.inputs(), recurrence_.units(), recurrence_.options_for_rebuild()}; }

GRU::GRU(int64_t inputs, int64_t units, const RecurrentOptions& options) : recurrence_(kGru, inputs, units, options) {}

RecurrentResult GRU::run(const Tensor& x, const Tensors& state, const Tensor& mask) const {
  const LayerCall call(*this);
  return recurrence_.run(x, state, mask);
}

void GRU::set_pytorch_weights(const io::NamedTensors& tensors, const std::string& prefix) const {
  set_weights(recurrence_.weights_from_pytorch(tensors, prefix));
}

Tensor GRU::forward(const Tensor& x) const { return run(x).output; }
GRU GRU::rebuild() const { return {recurrence_.inputs(), recurrence_.units(), recurrence_.options_for_rebuild()}; }

}  // namespace tapeflow::nn
