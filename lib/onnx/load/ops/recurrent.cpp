// Ops that carry a state through time. LSTM, GRU and RNN are each a function for one time step, and share the loop.

#include <algorithm>
#include <cctype>
#include <cmath>

#include "lib/io/support/text.hpp"
#include "lib/onnx/load/ops/checks.hpp"
#include "tapeflow/activation.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/convolution.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/transform/scan.hpp"

namespace tapeflow::onnx {
namespace {

// A shorter sequence runs as a plain loop. A scan is traced on every eager call, which would slow a model that is fed a
// few steps at a time.
constexpr int64_t kShortestScan = 16;

enum Input : uint8_t { kX, kKernel, kRecurrentKernel, kBias, kLengths, kFirstOutput, kFirstMemory, kPeepholes };

using Activation = std::function<Tensor(const Tensor&)>;

// One of the lists activation_alpha and activation_beta. Only the activations that need a number take one from it.
class Parameters {
 public:
  Parameters(Attributes& attributes, std::string name)
      : name_(std::move(name)), numbers_(attributes.find<Reals>(name_).value_or(Reals())) {}

  double next(std::optional<double> otherwise) {
    if (num_taken_ < numbers_.size()) return numbers_[num_taken_++];
    if (!otherwise) fail("too few numbers in {}", name_);
    return *otherwise;
  }
  void require_all_taken() const {
    if (num_taken_ < numbers_.size()) fail("more numbers in {} than its activations take", name_);
  }

 private:
  std::string name_;
  Reals numbers_;
  size_t num_taken_ = 0;
};

Activation activation_named(const std::string& given, Parameters& alphas, Parameters& betas) {
  std::string name = given;
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));

  if (name == "sigmoid") return sigmoid;
  if (name == "tanh") return [](const Tensor& x) { return tanh(x); };
  if (name == "relu") return nn::relu;
  if (name == "softsign") return nn::softsign;
  if (name == "softplus") return nn::softplus;
  if (name == "leakyrelu") {
    return [alpha = alphas.next(0.01F)](const Tensor& x) { return nn::leaky_relu(x, {.alpha = alpha}); };
  }
  if (name == "thresholdedrelu") return [alpha = alphas.next(1)](const Tensor& x) { return where(x < alpha, 0, x); };
  if (name == "elu") return [alpha = alphas.next(1)](const Tensor& x) { return where(x > 0, x, alpha * expm1(x)); };
  if (name == "affine") {
    return [alpha = alphas.next(1), beta = betas.next(0)](const Tensor& x) { return alpha * x + beta; };
  }
  if (name == "scaledtanh") {
    return [alpha = alphas.next({}), beta = betas.next({})](const Tensor& x) { return alpha * tanh(beta * x); };
  }
  if (name == "hardsigmoid") {
    const double alpha = alphas.next(0.2F);
    const double beta = betas.next(0.5);
    return [=](const Tensor& x) { return clip_by_value(alpha * x + beta, 0, 1); };
  }
  fail("the activation {}", io::quote(given));
}

// What the attributes say about one direction.
struct DirectionSettings {
  bool reverse = false;
  std::vector<Activation> activations = {};
  std::optional<double> clip = {};

  Tensor activate(size_t which, const Tensor& x) const {
    return activations[which](clip ? clip_by_value(x, -*clip, *clip) : x);
  }
};

// The weights of one direction, each with the gates along its first axis. The last two may be empty.
struct Weights {
  Tensor kernel;
  Tensor recurrent_kernel;
  Tensors biases;  // Of the input and of the state.
  Tensor peepholes;
};

// Takes the state and the input's share of the gates, [batch, gates * units]. Returns the next state, whose first
// tensor is the output.
using Step = std::function<Tensors(const Tensors& state, const Tensor& from_input)>;

struct Cell {
  Tensor input_bias;  // All that can be added before the loop, or an empty handle.
  Step step;
};

Tensor project(const Tensor& x, const Tensor& kernel, const Tensor& bias = {}) {
  const Tensor product = matmul(x, kernel, {.transpose_b = true});
  return bias.defined() ? product + bias : product;
}

Tensor both_biases(const Weights& weights) {
  return weights.biases.empty() ? Tensor() : weights.biases[0] + weights.biases[1];
}

Cell plain_cell(const DirectionSettings& direction, const Weights& weights) {
  return {both_biases(weights), [&](const Tensors& state, const Tensor& from_input) -> Tensors {
            return {direction.activate(0, from_input + project(state[0], weights.recurrent_kernel))};
          }};
}

Cell lstm_cell(const DirectionSettings& direction, const Weights& weights, bool couples_gates) {
  enum Gate : uint8_t { kInput, kOutput, kForget, kCandidate };
  const Tensors peepholes = weights.peepholes.defined() ? split(weights.peepholes, 3) : Tensors();
  const auto step = [=, &direction, &weights](const Tensors& state, const Tensor& from_input) -> Tensors {
    const Tensors sums = split(from_input + project(state[0], weights.recurrent_kernel), 4, 1);
    const auto gate = [&](Gate which, const Tensor& memory) {
      return direction.activate(0, peepholes.empty() ? sums[which] : sums[which] + peepholes[which] * memory);
    };
    const Tensor input = gate(kInput, state[1]);
    const Tensor forget = couples_gates ? 1 - input : gate(kForget, state[1]);
    const Tensor memory = forget * state[1] + input * direction.activate(1, sums[kCandidate]);
    // As in onnxruntime, the memory is not clipped.
    return {gate(kOutput, memory) * direction.activations[2](memory), memory};
  };
  return {both_biases(weights), step};
}

enum GruGate : uint8_t { kUpdate, kReset, kGruCandidate };

Tensor blend(const Tensor& update, const Tensor& previous, const Tensor& candidate) {
  return candidate + update * (previous - candidate);
}

// PyTorch's GRU, whose reset gate acts on the product with the state. One product then serves all gates.
Cell gru_cell_with_late_reset(const DirectionSettings& direction, const Weights& weights) {
  const Tensors biases = weights.biases.empty() ? Tensors(2) : weights.biases;
  const auto step = [=, &direction, &weights](const Tensors& state, const Tensor& from_input) -> Tensors {
    const Tensors input = split(from_input, 3, 1);
    const Tensors hidden = split(project(state[0], weights.recurrent_kernel, biases[1]), 3, 1);
    const Tensor update = direction.activate(0, input[kUpdate] + hidden[kUpdate]);
    const Tensor reset = direction.activate(0, input[kReset] + hidden[kReset]);
    return {blend(update, state[0], direction.activate(1, input[kGruCandidate] + reset * hidden[kGruCandidate]))};
  };
  return {biases[0], step};
}

Cell gru_cell_with_early_reset(const DirectionSettings& direction, const Weights& weights) {
  const Tensors kernels = split(weights.recurrent_kernel, 3);
  const auto step = [=, &direction](const Tensors& state, const Tensor& from_input) -> Tensors {
    const Tensors input = split(from_input, 3, 1);
    const Tensor update = direction.activate(0, input[kUpdate] + project(state[0], kernels[kUpdate]));
    const Tensor reset = direction.activate(0, input[kReset] + project(state[0], kernels[kReset]));
    const Tensor hidden = project(reset * state[0], kernels[kGruCandidate]);
    return {blend(update, state[0], direction.activate(1, input[kGruCandidate] + hidden))};
  };
  return {both_biases(weights), step};
}

struct Pass {
  Tensors state;
  Tensor outputs;  // [time, batch, units], or an empty handle if they are not wanted.
};

// `counts` is [time, batch, 1] and false at the padding, or an empty handle.
Pass run_steps(const Step& step, Tensors state, const Tensor& from_inputs, const Tensor& counts, bool reverse,
               bool wants_outputs) {
  const auto advance = [&](const Tensors& now, const Tensors& slices) {
    Tensors next = step(now, slices[0]);
    Tensors outputs;
    if (wants_outputs) outputs.push_back(counts.defined() ? where(slices[1], next[0], 0) : next[0]);
    for (size_t i = 0; counts.defined() && i < next.size(); ++i) next[i] = where(slices[1], next[i], now[i]);
    return std::pair(next, outputs);
  };

  const int64_t length = from_inputs.shape().dim(0);
  if (length < 1 || length >= kShortestScan) {
    const Tensors sequences = counts.defined() ? Tensors{from_inputs, counts} : Tensors{from_inputs};
    const auto [last, outputs] = scan(advance, state, sequences, {.reverse = reverse});
    return {last, wants_outputs ? outputs[0] : Tensor()};
  }

  const Tensors inputs = unstack(from_inputs);
  const Tensors masks = counts.defined() ? unstack(counts, 0, length) : Tensors(length);
  Tensors outputs(length);
  for (int64_t i = 0; i < length; ++i) {
    const int64_t time = reverse ? length - 1 - i : i;
    const auto [next, output] = advance(state, {inputs[time], masks[time]});
    state = next;
    if (wants_outputs) outputs[time] = output[0];
  }
  return {state, wants_outputs ? stack(outputs) : Tensor()};
}

// The lengths of the sequences as [batch, 1].
Tensor checked_lengths(const Value& given, const Extent& steps, const Extent& batch) {
  if (!is_integer(given.dtype())) fail("sequence_lens must be integers, not {}", given.dtype());
  const Tensor lengths = cast(with_extents(given, {batch}, "sequence_lens").tensor(), int64);
  const Tensor are_in_range = (lengths >= 0) & (lengths <= steps.tensor());
  return expand_dims(ensure(lengths, are_in_range, "sequence_lens must be from 0 to {}", {steps.tensor()}), 1);
}

// What differs between LSTM, GRU and RNN.
struct Design {
  int64_t gates;
  size_t state_size;
  Texts default_activations;
  std::function<Cell(const DirectionSettings&, const Weights&)> make_cell;
};

class Recurrence {
 public:
  Recurrence(Attributes& attributes, Design design)
      : design_(std::move(design)),
        units_(attributes.find<int64_t>("hidden_size")),
        is_batch_first_(attributes.opset() >= 14 && attributes.flag("layout")) {
    if (units_ && *units_ < 1) fail("hidden_size = {}", *units_);
    const std::optional<double> clip = attributes.find<double>("clip");
    if (clip && (std::isnan(*clip) || *clip <= 0)) fail("clip = {}", *clip);
    const std::string direction = attributes.choice("direction", {"forward", "reverse", "bidirectional"});
    if (direction != "reverse") directions_.push_back({.reverse = false, .clip = clip});
    if (direction != "forward") directions_.push_back({.reverse = true, .clip = clip});
    read_activations(attributes);
  }

  Values operator()(const Call& call) const {
    require_rank(call[kX], 3, "X");
    require_rank(call[kRecurrentKernel], 3, "R");
    Tensor x = call[kX].in_order(order_of_states());
    const Extent steps = extent_at(x, 0);
    const Extent batch = extent_at(x, 1);
    const Extent units = units_ ? *units_ : call[kRecurrentKernel].extent(2);
    const std::vector<Weights> weights = weights_of(call, extent_at(x, 2), units);
    const std::vector<Tensors> states = first_states(call, batch, units);

    Tensor lengths;
    Tensor counts;
    if (call.has(kLengths)) {
      lengths = checked_lengths(call[kLengths], steps, batch);
      counts = reshape_to(range(steps.tensor()), {steps, 1, 1}) < lengths;
      x = where(counts, x, 0);  // A NaN in the padding would reach the gradients of the weights.
    }

    std::vector<Pass> passes;
    for (size_t i = 0; i < directions_.size(); ++i) {
      // The inputs do not depend on the state, so one large product serves all the time steps.
      const Cell cell = design_.make_cell(directions_[i], weights[i]);
      const Tensor from_inputs = project(x, weights[i].kernel, cell.input_bias);
      passes.push_back(run_steps(cell.step, states[i], from_inputs, counts, directions_[i].reverse, call.wants(0)));
    }
    return results_of(passes, lengths);
  }

 private:
  void read_activations(Attributes& attributes) {
    const size_t each = design_.default_activations.size();
    Texts names = attributes.find<Texts>("activations").value_or(Texts());
    // The default of RNN lists its activation twice, even for one direction.
    if (each == 1 && directions_.size() == 1 && names.size() == 2 && names[0] == names[1]) names.pop_back();
    if (!names.empty() && names.size() != each * directions_.size()) fail("{} activations", names.size());

    Parameters alphas(attributes, "activation_alpha");
    Parameters betas(attributes, "activation_beta");
    for (size_t i = 0; i < each * directions_.size(); ++i) {
      const std::string& name = names.empty() ? design_.default_activations[i % each] : names[i];
      directions_[i / each].activations.push_back(activation_named(name, alphas, betas));
    }
    alphas.require_all_taken();
    betas.require_all_taken();
  }

  // The order that has the batch second: after the time in X, and after the directions in a state.
  Order order_of_states() const { return is_batch_first_ ? Order{1, 0, 2} : Order{0, 1, 2}; }

  std::vector<Weights> weights_of(const Call& call, const Extent& inputs, const Extent& units) const {
    const int64_t count = std::ssize(directions_);
    const auto by_direction = [&](Input input, Extents extents, std::string_view name) {
      extents.insert(extents.begin(), count);
      return call.has(input) ? unstack(with_extents(call[input], extents, name).tensor()) : Tensors(count);
    };
    const Extent width = units * design_.gates;
    const Tensors kernels = by_direction(kKernel, {width, inputs}, "W");
    const Tensors recurrent_kernels = by_direction(kRecurrentKernel, {width, units}, "R");
    const Tensors biases = by_direction(kBias, {width * 2}, "B");
    const Tensors peepholes = by_direction(kPeepholes, {units * 3}, "P");

    std::vector<Weights> weights;
    weights.reserve(count);
    for (int64_t i = 0; i < count; ++i) {
      weights.push_back(
          {kernels[i], recurrent_kernels[i], call.has(kBias) ? split(biases[i], 2) : Tensors(), peepholes[i]});
    }
    return weights;
  }

  // The state of each direction.
  std::vector<Tensors> first_states(const Call& call, const Extent& batch, const Extent& units) const {
    const int64_t count = std::ssize(directions_);
    const Extents extents = is_batch_first_ ? Extents{batch, count, units} : Extents{count, batch, units};
    std::vector<Tensors> states(count);
    for (size_t part = 0; part < design_.state_size; ++part) {
      const Value& given = call[kFirstOutput + part];
      const Tensors parts =
          given.defined()
              ? unstack(with_extents(given, extents, part == 0 ? "initial_h" : "initial_c").in_order(order_of_states()))
              : Tensors(count, expand_to(zeros({}, call[kX].dtype()), {batch, units}));
      for (int64_t i = 0; i < count; ++i) states[i].push_back(parts[i]);
    }
    return states;
  }

  Values results_of(const std::vector<Pass>& passes, const Tensor& lengths) const {
    Values results(1);
    if (passes[0].outputs.defined()) {
      // The directions are stored beside the units, since the next layer joins those two axes.
      Tensors outputs;
      for (const Pass& pass : passes) outputs.push_back(pass.outputs);
      const Tensor stored = outputs.size() == 1 ? expand_dims(outputs[0], 2) : stack(outputs, 2);
      results[0] = Value(stored, is_batch_first_ ? Order{1, 0, 2, 3} : Order{0, 2, 1, 3});
    }
    for (size_t part = 0; part < design_.state_size; ++part) {
      Tensors parts;
      for (const Pass& pass : passes) parts.push_back(pass.state[part]);
      // As in onnxruntime, an empty sequence ends with zeros, whatever it started with.
      const Tensor last = lengths.defined() ? where(lengths > 0, stack(parts), 0) : stack(parts);
      results.emplace_back(last, order_of_states());
    }
    return results;
  }

  Design design_;
  std::optional<int64_t> units_;
  bool is_batch_first_;
  std::vector<DirectionSettings> directions_;
};

Translation rnn(Attributes& attributes) {
  return Recurrence(attributes,
                    {.gates = 1, .state_size = 1, .default_activations = {"Tanh"}, .make_cell = plain_cell});
}

Translation gru(Attributes& attributes) {
  const bool resets_late = attributes.integer("linear_before_reset", 0) != 0;
  return Recurrence(attributes, {.gates = 3,
                                 .state_size = 1,
                                 .default_activations = {"Sigmoid", "Tanh"},
                                 .make_cell = resets_late ? gru_cell_with_late_reset : gru_cell_with_early_reset});
}

Translation lstm(Attributes& attributes) {
  const bool couples_gates = attributes.flag("input_forget");
  const auto make_cell = [=](const DirectionSettings& direction, const Weights& weights) {
    return lstm_cell(direction, weights, couples_gates);
  };
  return Recurrence(
      attributes,
      {.gates = 4, .state_size = 2, .default_activations = {"Sigmoid", "Tanh", "Tanh"}, .make_cell = make_cell});
}

// A depthwise convolution whose state is the last positions that it has seen.
Translation causal_convolution(Attributes& attributes) {
  const bool has_silu = attributes.choice("activation", {"none", "silu", "swish"}) != "none";
  return [=](const Call& call) -> Values {
    require_rank(call[0], 3, "input");
    const Extent batch = call[0].extent(0);
    const Extent channels = call[0].extent(1);
    const Extent kept = call[1].extent(-1) - 1;
    const Tensor filter = with_extents(call[1], {channels, 1, kept + 1}, "weight").in_order({2, 0, 1});
    const Tensor past = call.has(3) ? with_extents(call[3], {batch, channels, kept}, "past_state").channels_last()
                                    : expand_to(zeros({}, call[0].dtype()), {batch, kept, channels});
    const Tensor all = concat({past, call[0].channels_last()}, 1);

    Tensor y = nn::depthwise_conv1d(all, filter, {.padding = Padding::valid});
    if (call.has(2)) y = y + with_extents(call[2], {channels}, "bias").tensor();
    const Tensor present = slice(all, as_tensor({0, call[0].extent(2), 0}), as_tensor({batch, kept, channels}));
    return {Value::from_channels_last(has_silu ? nn::silu(y) : y),
            Value::from_channels_last(with_shape(present, past.shape()))};
  };
}

constexpr Row kRecurrentRows[] = {
    {"CausalConvWithState", {2, 4}, causal_convolution, 2},
    {"GRU", {3, 6}, gru, 2},
    {"LSTM", {3, 8}, lstm, 3},
    {"RNN", {3, 6}, rnn, 2},
};

}  // namespace

Rows recurrent_rows() { return kRecurrentRows; }

}  // namespace tapeflow::onnx
