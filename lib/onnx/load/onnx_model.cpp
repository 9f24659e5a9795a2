// The Module that `load_onnx` returns.
#include <fmt/ranges.h>

#include <algorithm>
#include <ostream>

#include "lib/io/support/text.hpp"
#include "lib/onnx/load/interpreter.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow::io {
namespace {

std::vector<std::string> names_of(const std::vector<OnnxPort>& ports) {
  std::vector<std::string> names;
  for (const OnnxPort& port : ports) names.push_back(port.name);
  return names;
}

std::string list_names(const std::vector<OnnxPort>& ports) {
  std::vector<std::string> names;
  for (const OnnxPort& port : ports) names.push_back(quote(port.name));
  return fmt::format("{}", fmt::join(names, ", "));
}

Tensor checked_input(const OnnxPort& port, const Tensor& given) {
  if (!given.defined()) fail("OnnxModel: the input {} is an empty handle", quote(port.name));
  if (given.dtype() != port.dtype || (port.shape && !port.shape->is_compatible_with(given.shape()))) {
    fail("OnnxModel: the input {} must be {}, but is {}", quote(port.name), to_string(port), describe(given));
  }
  // A trace must see a captured tensor as a node, and not fold it into the model's constants.
  const Tensor input = executing_eagerly() || given.is_symbolic() ? given : identity(given);
  return port.shape ? with_shape(input, *port.shape) : input;
}

}  // namespace

std::string to_string(const OnnxPort& port) {
  const std::string dtype = port.dtype ? to_string(*port.dtype) : "undeclared";
  if (!port.shape) return dtype;
  std::vector<std::string> extents;
  for (int axis = 0; axis < port.shape->rank(); ++axis) {
    const int64_t extent = port.shape->dim(axis);
    const bool has_symbol = extent == Shape::kUnknown && axis < std::ssize(port.symbols) && !port.symbols[axis].empty();
    extents.push_back(has_symbol ? quote(port.symbols[axis]) : std::to_string(extent));
  }
  return fmt::format("{}[{}]", dtype, fmt::join(extents, ", "));
}

std::ostream& operator<<(std::ostream& out, const OnnxPort& port) { return out << to_string(port); }

OnnxModel::OnnxModel(std::shared_ptr<const onnx::Model> model, const Tensors& weights) : model_(std::move(model)) {
  for (size_t i = 0; i < weights.size(); ++i) {
    const onnx::Weight& weight = model_->weights[i];
    variables_.emplace_back(weights[i], VariableOptions{.name = weight.name, .trainable = !weight.is_state});
  }
  set_training(false);
}

const onnx::Model& OnnxModel::model() const {
  if (model_ == nullptr) fail("OnnxModel: the model was moved from");
  return *model_;
}

Tensors OnnxModel::run(const Tensors& inputs) const {
  const std::vector<OnnxPort>& ports = model().declared_inputs;
  if (inputs.size() != ports.size()) {
    fail("OnnxModel: the model takes {} inputs ({}), but got {}", ports.size(), list_names(ports), inputs.size());
  }
  onnx::Values values;
  for (size_t i = 0; i < inputs.size(); ++i) values.emplace_back(checked_input(ports[i], inputs[i]));
  return onnx::Interpreter(model(), variables_, training()).run(model().graph, values).tensors();
}

NamedTensors OnnxModel::run_named(const NamedTensors& inputs) const {
  const std::vector<OnnxPort>& ports = model().declared_inputs;
  for (const auto& [name, tensor] : inputs) {
    if (std::ranges::find(ports, name, &OnnxPort::name) != ports.end()) continue;
    fail("OnnxModel: the model has no input {}; its inputs are {}", quote(name), list_names(ports));
  }
  Tensors in_order;
  for (const OnnxPort& port : ports) {
    if (!inputs.contains(port.name)) fail("OnnxModel: the input {} is missing", quote(port.name));
    in_order.push_back(inputs.at(port.name));
  }

  const Tensors results = run(in_order);
  NamedTensors named;
  for (size_t i = 0; i < results.size(); ++i) named[model().graph.declared_outputs[i].name] = results[i];
  return named;
}

Tensor OnnxModel::forward(const Tensor& x) const { return run({x})[0]; }

std::vector<OnnxPort> OnnxModel::inputs() const { return model().declared_inputs; }
std::vector<OnnxPort> OnnxModel::outputs() const { return model().graph.declared_outputs; }
std::vector<std::string> OnnxModel::input_names() const { return names_of(inputs()); }
std::vector<std::string> OnnxModel::output_names() const { return names_of(outputs()); }

std::map<std::string, int64_t> OnnxModel::op_counts() const {
  std::map<std::string, int64_t> counts;
  onnx::for_each_graph(model().graph, [&](const onnx::Graph& graph) {
    for (const onnx::Node& node : graph.nodes) ++counts[node.op];
  });
  return counts;
}

void OnnxModel::list_parts(nn::Parts& parts) const {
  for (size_t i = 0; i < variables_.size(); ++i) {
    const onnx::Weight& weight = model_->weights[i];
    if (weight.is_state) {
      parts.add_state(weight.name, variables_[i]);
    } else {
      parts.add(weight.name, variables_[i]);
    }
  }
}

OnnxModel OnnxModel::rebuild() const { return {model_, get_weights()}; }

}  // namespace tapeflow::io
