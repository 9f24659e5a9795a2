#include "lib/onnx/load/interpreter.hpp"

#include <algorithm>

#include "lib/io/support/text.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow::onnx {
namespace {

bool is_constant_or_absent(const Value& value) { return !value.defined() || value.is_constant(); }

bool is_list_of_integers(const Value& value) {
  return value.is_partly_known() || (value.is_constant() && value.dtype() == int64 && value.rank() <= 1);
}

// The number of leading inputs whose elements the node only rearranges, as Gather and Concat do.
ptrdiff_t num_moved_inputs(const Node& node) {
  if (node.kind == Kind::moves_all) return std::ssize(node.inputs);
  return node.kind == Kind::moves_first ? 1 : 0;
}

}  // namespace

const Value& Call::operator[](size_t input) const {
  static const Value kAbsent;
  return input < inputs_.size() ? inputs_[input] : kAbsent;
}

size_t Call::num_outputs() const { return node_.outputs.size(); }

bool Call::wants(size_t output) const { return output < num_outputs() && node_.outputs[output] != kNoSlot; }

bool Call::training() const { return interpreter_.training(); }

bool Call::is_frozen() const {
  Variables weights;
  for (const Slot slot : node_.inputs) {
    const Variable weight = interpreter_.variable_at(slot, /*is_state=*/false);
    if (weight.defined()) weights.push_back(weight);
  }
  return std::ranges::none_of(weights.empty() ? interpreter_.variables() : weights, &Variable::trainable);
}

Tensor Call::update_state(size_t input, const Tensor& tensor) const {
  const Variable state = interpreter_.variable_at(node_.inputs[input], /*is_state=*/true);
  return state.defined() ? state.assign(tensor) : tensor;
}

Values Call::run(const Graph& body, const Values& inputs) const { return interpreter_.run(body, inputs); }

Interpreter::Interpreter(const Model& model, const Variables& variables, bool training)
    : model_(model), variables_(variables), training_(training), values_(model.constants) {
  for (size_t i = 0; i < variables.size(); ++i) {
    const Weight& weight = model.weights[i];
    values_[weight.slot] = Value(variables[i].value(), weight.order);
  }
}

Variable Interpreter::variable_at(Slot slot, bool is_state) const {
  const auto weight = std::ranges::lower_bound(model_.weights, slot, {}, &Weight::slot);
  if (weight == model_.weights.end() || weight->slot != slot || weight->is_state != is_state) return {};
  return variables_[weight - model_.weights.begin()];
}

Values Interpreter::run(const Graph& graph, const Values& inputs) {
  if (inputs.size() != graph.inputs.size()) {
    fail("its body takes {} inputs, and is given {}", graph.inputs.size(), inputs.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) values_[graph.inputs[i]] = inputs[i];

  for (const Node& node : graph.nodes) {
    try {
      run(node);
    } catch (const Error& error) {
      fail_in(fmt::format("the {} node {}", node.op, io::quote(node.name)), error);
    }
    for (const Slot slot : node.last_uses) values_[slot] = {};
  }

  Values outputs;
  for (const Slot slot : graph.outputs) outputs.push_back(values_[slot]);
  return outputs;
}

void Interpreter::run(const Node& node) {
  Values inputs;
  for (const Slot slot : node.inputs) inputs.push_back(slot == kNoSlot ? Value() : values_[slot]);
  const Values outputs = translate(node, std::move(inputs));

  if (outputs.empty() && !node.parts.empty()) {
    for (const Node& part : node.parts) run(part);
    return;
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] == kNoSlot) continue;
    if (i >= outputs.size() || !outputs[i].defined()) fail("it has no output {} for these inputs", i);
    values_[node.outputs[i]] = outputs[i];
  }
}

Values Interpreter::translate(const Node& node, Values inputs) {
  if (node.kind != Kind::impure && std::ranges::all_of(inputs, is_constant_or_absent)) {
    const ScopeGuard at_once = init_scope();
    Values outputs = node.translation(Call(*this, node, std::move(inputs)));
    for (Value& output : outputs) output = output.as_constant();
    return outputs;
  }

  const auto moved_end = inputs.begin() + num_moved_inputs(node);
  if (moved_end != inputs.begin() && std::all_of(inputs.begin(), moved_end, is_list_of_integers) &&
      std::all_of(moved_end, inputs.end(), is_constant_or_absent)) {
    Values outputs = move_integers(node, inputs);
    if (!outputs.empty()) return outputs;
  }
  return node.translation(Call(*this, node, std::move(inputs)));
}

// Runs the node on the positions of the elements, to see where each one goes. So a known extent that is picked from a
// partly unknown shape stays known. Returns nothing if the result is not a list.
Values Interpreter::move_integers(const Node& node, Values inputs) {
  Extents elements;
  Values positions;
  {
    const ScopeGuard at_once = init_scope();
    for (Value& input : std::span(inputs).first(num_moved_inputs(node))) {
      const Extents integers = input.integers();
      input = reshape(range(std::ssize(integers)) + std::ssize(elements), input.shape());
      elements.insert(elements.end(), integers.begin(), integers.end());
    }
    positions = node.translation(Call(*this, node, std::move(inputs)));
  }

  Values outputs;
  for (const Value& output : positions) {
    if (output.rank() > 1) return {};
    Extents picked;
    for (const int64_t position : output.known_integers()) picked.push_back(elements[position]);
    outputs.push_back(Value::from_integers(std::move(picked), output.rank() == 0));
  }
  return outputs;
}

}  // namespace tapeflow::onnx
