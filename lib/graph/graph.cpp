// The public handles to graphs and nodes.
#include "tapeflow/graph/graph.hpp"

#include <charconv>

#include "lib/dispatch/context.hpp"
#include "lib/dispatch/signature.hpp"
#include "lib/graph/graph_impl.hpp"
#include "lib/ops/support/op.hpp"
#include "tapeflow/context.hpp"

namespace tapeflow {
namespace {

void require_index(const Node& node, std::string_view what, int index, size_t count) {
  if (index < 0 || static_cast<size_t>(index) >= count) fail("the node {} has no {} {}", node.name, what, index);
}

}  // namespace

GraphImpl& GraphAccess::impl(const Graph& graph) {
  if (graph.impl_ == nullptr) fail("the graph is an empty handle: it was moved from");
  return *graph.impl_;
}

GraphImpl& GraphAccess::graph_of(const Operation& operation) {
  if (!operation.defined()) fail("the operation is an empty handle: it was never assigned, or its call ran eagerly");
  return *operation.graph_;
}

Operation GraphAccess::operation(GraphImpl& graph, int node) {
  Operation operation;
  operation.graph_ = shared(graph);
  operation.node_ = node;
  return operation;
}

const Node& node_behind(const Operation& operation) {
  return GraphAccess::graph_of(operation).node(GraphAccess::node_of(operation));
}

Operation Tensor::op() const {
  GraphImpl& graph = graph_of(*this);
  return GraphAccess::operation(graph, endpoint_of(*this).node);
}

std::string Tensor::name() const {
  const std::string node = op().name();
  return node + ":" + std::to_string(endpoint_of(*this).output);
}

std::string Operation::name() const { return node_behind(*this).name; }
std::string Operation::type() const { return std::string(node_behind(*this).op->name()); }
Graph Operation::graph() const { return GraphAccess::graph(GraphAccess::graph_of(*this)); }

Tensors Operation::inputs() const {
  Tensors tensors;
  for (const Endpoint at : node_behind(*this).inputs) tensors.push_back(graph_->tensor(at));
  return tensors;
}

Tensor Operation::input(int index) const {
  const Node& node = node_behind(*this);
  require_index(node, "input", index, node.inputs.size());
  return graph_->tensor(node.inputs[index]);
}

Tensors Operation::outputs() const {
  Tensors tensors;
  for (int i = 0; i < std::ssize(node_behind(*this).outputs); ++i) tensors.push_back(output(i));
  return tensors;
}

Tensor Operation::output(int index) const {
  const Node& node = node_behind(*this);
  require_index(node, "output", index, node.outputs.size());
  return graph_->tensor({node_, index});
}

Operations Operation::control_inputs() const {
  Operations operations;
  for (const int node : node_behind(*this).control_inputs) operations.push_back(GraphAccess::operation(*graph_, node));
  return operations;
}

Attrs Operation::attrs() const {
  const Node& node = node_behind(*this);
  const Signature& signature = node.op->signature();
  const Tensors tensors = inputs();
  Attrs attrs;
  for (const AttrDef& attr : signature.attrs) {
    attrs.emplace(attr.name, attr_value(signature, attr, inputs_of(tensors), node.attrs));
  }
  return attrs;
}

Attr Operation::attr(std::string_view attr_name) const {
  const Attrs all_attrs = attrs();
  const auto found = all_attrs.find(std::string(attr_name));
  if (found == all_attrs.end()) fail("the {} node {} has no attribute {}", type(), name(), attr_name);
  return found->second;
}

Graph::Graph(const GraphOptions& options) : impl_(std::make_shared<GraphImpl>(options.producer_version)) {}

ScopeGuard Graph::as_default() const {
  return ScopeGuard(std::make_shared<ModeScope>(GraphAccess::impl(*this).shared_from_this()));
}

Operation Graph::get_operation(std::string_view name) const {
  const auto node = GraphAccess::impl(*this).find_node(name);
  if (!node) fail("get_operation: the graph has no node named {}", name);
  return GraphAccess::operation(*impl_, *node);
}

Tensor Graph::get_tensor(std::string_view name) const {
  const size_t colon = name.rfind(':');
  const std::string_view digits = colon == std::string_view::npos ? "" : name.substr(colon + 1);
  int index = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), index);
  if (error != std::errc() || end != digits.data() + digits.size()) {
    fail("get_tensor: {0} is not a tensor's name, which has the form node:index, as in {0}:0", name);
  }

  const auto node = GraphAccess::impl(*this).find_node(name.substr(0, colon));
  if (!node) fail("get_tensor: the graph has no tensor named {}", name);
  return GraphAccess::operation(*impl_, *node).output(index);
}

Operations Graph::operations() const {
  Operations operations;
  for (int node = 0; node < GraphAccess::impl(*this).size(); ++node) {
    operations.push_back(GraphAccess::operation(*impl_, node));
  }
  return operations;
}

Variables Graph::trainable_variables() const {
  Variables variables = GraphAccess::impl(*this).variables();
  std::erase_if(variables, [](const Variable& variable) { return !variable.trainable(); });
  return variables;
}

int Graph::producer_version() const { return GraphAccess::impl(*this).producer_version; }

Graph get_default_graph() {
  if (executing_eagerly()) fail("get_default_graph: there is none in eager mode; open one with graph.as_default()");
  return GraphAccess::graph(*current_graph());
}

Tensor placeholder(DType dtype, const Shape& shape, const NameOptions& options) {
  if (executing_eagerly() || !current_graph()->is_user_graph()) {
    fail("placeholder: it exists only in a Graph; make it under graph.as_default(), or give a function an argument");
  }
  return execute(kPlaceholder, {}, {dtype, shape}, options.name);
}

}  // namespace tapeflow
