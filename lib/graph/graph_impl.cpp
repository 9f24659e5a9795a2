#include "lib/graph/graph_impl.hpp"

#include <algorithm>

#include "lib/core/tracking/handle_watch.hpp"
#include "lib/dispatch/checked_call.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/dispatch/signature.hpp"
#include "lib/graph/first_generation/deprecated_ops.hpp"
#include "lib/graph/first_generation/ref_variable.hpp"
#include "lib/graph/known_values.hpp"
#include "lib/graph/partly_known.hpp"
#include "lib/graph/replay.hpp"
#include "lib/ops/array/constant.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/support/op.hpp"

namespace tapeflow {
namespace {

bool is_small_integer(const NodeOutput& output) {
  const Shape& shape = output.spec.shape;
  return is_integer(output.spec.dtype) && shape.is_fully_defined() && shape.num_elements() <= kMostKnownElements;
}

Tensor attribute_value(const OpDef& op, const Tensor& tensor) {
  if (!tensor.is_symbolic()) return tensor;
  if (known_value(tensor) == nullptr) {
    fail("{}: an attribute needs values, which {} has not; make it under tf::init_scope(), or make it an input",
         op.name(), tensor.name());
  }
  return graph_of(tensor).specialize(tensor);
}

// A symbolic tensor in an attribute would keep the node's own graph alive, and would give the kernel no values.
std::vector<Attr> concrete_attrs(const OpCall& call) {
  const ListOf<Attr> given = call.attrs();
  std::vector<Attr> attrs(given.begin(), given.end());
  for (Attr& attr : attrs) {
    if (attr.kind() == AttrKind::tensor) {
      attr = attribute_value(call.op(), attr.get<Tensor>());
    } else if (attr.kind() == AttrKind::tensor_list) {
      auto tensors = attr.get<Tensors>();
      for (Tensor& tensor : tensors) tensor = attribute_value(call.op(), tensor);
      attr = tensors;
    }
  }
  return attrs;
}

std::vector<NodeOutput> new_outputs(const OpCall& call) {
  std::vector<NodeOutput> outputs;
  for (int i = 0; i < call.num_outputs(); ++i) {
    outputs.push_back({.spec = {call.output_dtype(i), call.output_shape(i)}, .id = fresh_tensor_id()});
  }
  return outputs;
}

std::vector<int> shaping_inputs_of(const OpCall& call) {
  std::vector<int> inputs;
  for (int input = 0; input < call.num_inputs(); ++input) {
    if (call.missed_value(input)) inputs.push_back(input);
  }
  return inputs;
}

// A variable's name may be empty, but a node's may not.
std::string name_of_variable(const Tensor& handle) {
  const std::string& name = state_of(handle).name;
  return name.empty() ? VariableOptions().name : name;
}

OriginPointer origin_of_new_node(const std::string& name) {
  Origin origin = origin_of_op();
  origin.node = name;
  return std::make_shared<Origin>(std::move(origin));
}

// Folds small integer tensors, such as shapes and axes, as their nodes are added, so that the shape rules of later
// nodes can use their values.
void propagate_values(const GraphImpl& graph, Node& node, ListOf<Input> inputs) {
  if (node.op == &kConst) node.outputs[0].known = node.attrs[0].get<Tensor>();
  if (node.has_effects || behaviour(*node.op).evaluate != nullptr) return;
  if (node.outputs.empty() || !std::all_of(node.outputs.begin(), node.outputs.end(), is_small_integer)) return;

  std::vector<Input> known_inputs;
  for (const Input& input : inputs) {
    const bool shape_suffices = node.op->has(Trait::shape_only) && impl(*input).size >= 0;
    const Tensor* known = shape_suffices ? &*input : known_value(*input);
    if (known == nullptr) return fold_picked_elements(graph, node);
    known_inputs.emplace_back(*known);
  }

  Tensors values(node.outputs.size());
  try {
    CheckedCall(*node.op, known_inputs, node.attrs).run(values);
  } catch (const Error&) {
    return;  // The error is reported when the node runs. A node in a branch may never run.
  }
  for (size_t i = 0; i < values.size(); ++i) node.outputs[i].known = values[i];
}

}  // namespace

GraphImpl* current_graph() { return static_cast<GraphImpl*>(this_context.tracer); }

GraphImpl& graph_of(const Tensor& symbolic) {
  const Symbol* symbol = symbol_of(symbolic);
  if (symbol == nullptr) fail("the tensor {} is concrete, and so belongs to no graph", describe(symbolic));
  return static_cast<GraphImpl&>(*symbol->graph);
}

Endpoint endpoint_of(const Tensor& symbolic) { return {symbol_of(symbolic)->node, symbol_of(symbolic)->output}; }

Tensor values_if_known(const Tensor& symbolic) {
  const Tensor* known = known_value(symbolic);
  return known == nullptr ? Tensor() : *known;
}

Tensor specialize_if_known(const Tensor& symbolic) {
  return known_value(symbolic) == nullptr ? Tensor() : graph_of(symbolic).specialize(symbolic);
}

int GraphImpl::append(Node node) {
  const int index = size();
  nodes_.push_back(std::move(node));
  nodes_by_name_.emplace(nodes_.back().name, index);
  return index;
}

Tensors GraphImpl::add_node(const OpCall& call, ListOf<Input> inputs, std::string_view name) {
  require_open();
  const Signature& signature = call.op().signature();
  refuse_removed_op(signature, producer_version);

  Node node{.op = &call.op(),
            .name = names.claim(settings.scope, name.empty() ? signature.name : name),
            .control_inputs = settings.control_inputs,
            .attrs = concrete_attrs(call),
            .placement = settings.placement,
            .has_effects = has_effects(call),
            .backward = this_context.in_backward_pass,
            .hidden = is_hidden()};
  node.inputs = capture_inputs(node, inputs);
  node.outputs = new_outputs(call);
  node.shaping_inputs = shaping_inputs_of(call);
  node.origin = origin_of_new_node(node.name);
  pass_reference_through(*this, node);
  propagate_values(*this, node, inputs);

  const int index = append(std::move(node));
  Tensors outputs;
  for (int i = 0; i < call.num_outputs(); ++i) outputs.push_back(tensor({index, i}));
  return outputs;
}

// A captured constant is named after the node and the argument that use it, as in `mul/x`.
std::vector<Endpoint> GraphImpl::capture_inputs(const Node& node, ListOf<Input> inputs) {
  const InputLayout layout(node.op->signature(), inputs.size());
  std::vector<Endpoint> endpoints;
  endpoints.reserve(inputs.size());
  for (int i = 0; i < std::ssize(inputs); ++i) {
    endpoints.push_back(capture(*inputs[i], node.name, layout.arg_at(i).name));
  }
  return endpoints;
}

Endpoint GraphImpl::add_source(const OpDef& op, std::string name, const TensorSpec& spec, Role role, Tensor known) {
  Node node{.op = &op, .name = std::move(name), .placement = placement_of_source(settings.placement)};
  if (&op == &kConst) {
    node.attrs = {known, spec.dtype};
  } else {
    node.attrs = {spec.dtype, spec.shape};
  }
  node.outputs.push_back({.spec = spec, .id = fresh_tensor_id(), .role = role, .known = std::move(known)});
  return {.node = append(std::move(node)), .output = 0};
}

void GraphImpl::replace_by_constant(int node, const Tensor& value) {
  Node& replaced = nodes_[node];
  replaced.op = &kConst;
  replaced.attrs = {value, value.dtype()};
  replaced.outputs[0].known = value;
  replaced.has_effects = false;
}

std::optional<int> GraphImpl::find_node(std::string_view name) const {
  const auto found = nodes_by_name_.find(name);
  return found == nodes_by_name_.end() ? std::nullopt : std::optional(found->second);
}

Tensor GraphImpl::tensor(Endpoint at) {
  const NodeOutput& out = output(at);
  Tensor handle = bare_tensor(out.spec.dtype, out.spec.shape, make_symbol(*this, at));
  impl(handle).id = out.id;
  impl(handle).role = out.role;
  impl(handle).symbolic = true;
  return handle;
}

std::optional<Endpoint> GraphImpl::find(const Tensor& tensor) const {
  if (tensor.is_symbolic() && &graph_of(tensor) == this) return endpoint_of(tensor);
  const auto found = captured_.find(impl(tensor).id);
  return found == captured_.end() ? std::nullopt : std::optional(found->second);
}

// Other threads run eagerly, so their result would enter the graph as a constant. Their ops would then be missing from
// every run and every gradient.
void GraphImpl::refuse_work_of_other_thread(const Tensor& tensor, std::string_view scope) const {
  const Lineage* lineage = lineage_of(tensor);
  if (lineage == nullptr || lineage->roots == nullptr || lineage->thread == thread_) return;
  const auto is_recent = [&](const Lineage::Root& root) { return root.time >= opened_at_; };
  if (std::none_of(lineage->roots->by_id.begin(), lineage->roots->by_id.end(), is_recent)) return;
  fail(
      "{}: the tensor {} was computed on another thread, from a variable or a watched tensor, while this graph was "
      "built or traced; compute it on the graph's thread, or put tf::stop_gradient around it there if it is meant as "
      "a constant",
      scope, describe(tensor));
}

Endpoint GraphImpl::capture(const Tensor& tensor, std::string_view scope, std::string_view name) {
  HandleWatch::note_read(tensor);
  if (const auto found = find(tensor)) return *found;
  refuse_work_of_other_thread(tensor, scope);
  const Endpoint imported = import(tensor, scope, name);
  captured_.emplace(impl(tensor).id, imported);
  return imported;
}

Endpoint GraphImpl::import(const Tensor& tensor, std::string_view scope, std::string_view name) {
  if (tensor.is_symbolic()) {
    graph_of(tensor).require_open();
    fail("{}: the input {} belongs to another graph; the tensors of one op must be from one graph", scope,
         tensor.name());
  }
  const TensorSpec spec{tensor.dtype(), tensor.shape()};
  if (impl(tensor).role == Role::value) return add_source(kConst, names.claim(scope, name), spec, Role::value, tensor);
  return add_source(kVarHandle, names.claim({}, name_of_variable(tensor)), spec, Role::variable, tensor);
}

Endpoint GraphImpl::add_variable(const OpDef& op, const Tensor& handle, Role role) {
  std::string name = names.claim(settings.scope, name_of_variable(handle));
  const Endpoint at = add_source(op, std::move(name), {handle.dtype(), handle.shape()}, role, handle);
  captured_.emplace(impl(handle).id, at);
  variables_.push_back(at);
  return at;
}

void GraphImpl::variable_created(const Tensor& handle) { add_variable(kVarHandle, handle, Role::variable); }

Variables GraphImpl::variables() {
  Variables found;
  for (const Endpoint at : variables_) found.push_back(variable_of_either_kind(*this, at));
  return found;
}

OriginPointer GraphImpl::origin_of(const Tensor& symbolic) const { return node(endpoint_of(symbolic).node).origin; }

Tensor GraphImpl::evaluate(const Tensor& symbolic) {
  const IsolatedScope isolated;
  return replay(*this, {.fetches = {endpoint_of(symbolic)}}, {})[0];
}

Tensor GraphImpl::specialize(const Tensor& symbolic) {
  const Tensor* known = known_value(symbolic);
  if (known == nullptr) {
    fail("the values of {} decide which nodes are made, so they must be constant while the graph is built",
         symbolic.name());
  }

  // Mark every node whose values went into these. An op that reads only its inputs' shapes ends the search.
  std::vector<int> pending{endpoint_of(symbolic).node};
  while (!pending.empty()) {
    const int index = pending.back();
    pending.pop_back();
    const bool is_new = specialized_nodes_.insert(index).second;
    if (!is_new || nodes_[index].op->has(Trait::shape_only)) continue;
    for (const Endpoint at : nodes_[index].inputs) {
      if (has_known_elements(*this, at)) pending.push_back(at.node);
    }
  }
  return *known;
}

Tensor GraphImpl::narrow(const Tensor& symbolic, const Shape& shape) {
  const Endpoint at = endpoint_of(symbolic);
  Shape& known = nodes_[at.node].outputs[at.output].spec.shape;
  known = merge_shapes(known, shape);
  return tensor(at);
}

void GraphImpl::order_after_last_effect(const Tensor& symbolic) {
  const int index = endpoint_of(symbolic).node;
  for (int earlier = index - 1; earlier >= 0; --earlier) {
    if (nodes_[earlier].has_effects) {
      nodes_[index].control_inputs.push_back(earlier);
      return;
    }
  }
}

}  // namespace tapeflow
