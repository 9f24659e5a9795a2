#include "lib/graph/graph_impl.hpp"

#include <algorithm>

#include "lib/core/tracking/handle_watch.hpp"
#include "lib/dispatch/checked_call.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/dispatch/signature.hpp"
#include "lib/graph/replay.hpp"
#include "lib/ops/array/constant.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/support/op.hpp"

namespace tapeflow {
namespace {

// Enough for any shape, list of axes or table of paddings.
constexpr int64_t kMostKnownElements = 2 * Shape::kMaxRank;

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

// A symbolic tensor in a node would keep the node's own graph alive, and give its kernel no values.
std::vector<Attr> concrete_attrs(const OpCall& call) {
  const ListOf<Attr> given = call.attrs();
  std::vector<Attr> attrs(given.begin(), given.end());
  for (Attr& attr : attrs) {
    if (attr.kind() == AttrKind::tensor) attr = attribute_value(call.op(), attr.get<Tensor>());
    if (attr.kind() != AttrKind::tensor_list) continue;
    auto tensors = attr.get<Tensors>();
    for (Tensor& tensor : tensors) tensor = attribute_value(call.op(), tensor);
    attr = tensors;
  }
  return attrs;
}

// Computes shapes and axes as they are built, so that the shape rules of later nodes can use them.
void propagate_values(Node& node, ListOf<Input> inputs) {
  if (node.op == &kConst) node.outputs[0].known = node.attrs[0].get<Tensor>();
  if (node.has_effects || behaviour(*node.op).evaluate != nullptr) return;
  if (node.outputs.empty() || !std::all_of(node.outputs.begin(), node.outputs.end(), is_small_integer)) return;
  std::vector<Input> known_inputs;
  for (const Input& input : inputs) {
    const bool shape_suffices = node.op->has(Trait::shape_only) && impl(*input).size >= 0;
    const Tensor* known = shape_suffices ? &*input : known_value(*input);
    if (known == nullptr) return;
    known_inputs.emplace_back(*known);
  }
  Tensors values(node.outputs.size());
  try {
    CheckedCall(*node.op, known_inputs, node.attrs).run(values);
  } catch (const Error&) {
    return;  // It is reported if the node ever runs, which one in a branch may never do.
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

int GraphImpl::append(Node node) {
  const int index = size();
  nodes_by_name_.emplace(nodes_.emplace_back(std::move(node)).name, index);
  return index;
}

Tensors GraphImpl::add_node(const OpCall& call, ListOf<Input> inputs, std::string_view name) {
  require_open();
  const Signature& signature = call.op().signature();
  if (signature.removed_in_version > 0 && producer_version >= signature.removed_in_version) {
    fail("{}: the op was removed in graph version {}, and this graph has version {}: {}", signature.name,
         signature.removed_in_version, producer_version, signature.removal_reason);
  }
  Node node{.op = &call.op(),
            .name = names.claim(settings.scope, name.empty() ? signature.name : name),
            .control_inputs = settings.control_inputs,
            .attrs = concrete_attrs(call),
            .device = settings.device,
            .colocated_with = settings.colocated_with,
            .has_effects = has_effects(call),
            .backward = this_context.in_backward_pass,
            .hidden = is_hidden()};
  const InputLayout layout(signature, inputs.size());
  node.inputs.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    node.inputs.push_back(capture(*inputs[i], node.name, layout.arg_at(static_cast<int>(i)).name));
  }
  for (int i = 0; i < call.num_outputs(); ++i) {
    node.outputs.push_back({.spec = {call.output_dtype(i), call.output_shape(i)}, .id = fresh_tensor_id()});
  }
  if (signature.outputs.size() > 0 && signature.outputs[0].role == ArgRole::reference) {
    node.outputs[0].role = Role::reference;
    node.outputs[0].known = output(node.inputs[0]).known;
  }
  Origin origin = origin_of_op();
  origin.node = node.name;
  node.origin = std::make_shared<Origin>(std::move(origin));
  propagate_values(node, inputs);

  const int index = append(std::move(node));
  Tensors outputs;
  for (int i = 0; i < call.num_outputs(); ++i) outputs.push_back(tensor({index, i}));
  return outputs;
}

Endpoint GraphImpl::add_source(const OpDef& op, std::string name, const TensorSpec& like, Role role, Tensor known) {
  Node node{.op = &op, .name = std::move(name), .device = settings.device};
  node.attrs = &op == &kConst ? std::vector<Attr>{known, like.dtype} : std::vector<Attr>{like.dtype, like.shape};
  node.outputs.push_back({like, fresh_tensor_id(), role, std::move(known)});
  return {append(std::move(node)), 0};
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
  Tensor handle = bare_tensor(out.spec.dtype, out.spec.shape,
                              std::make_unique<Symbol>(shared_from_this(), at.node, at.output, out.known));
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

// Other threads are eager, so their ops would happen once, and be missing from every run and every gradient.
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
  return add_source(kVarHandle, names.claim({}, state_of(tensor).name), spec, Role::variable, tensor);
}

Endpoint GraphImpl::add_variable(const Tensor& handle, Role role) {
  const Endpoint at =
      add_source(role == Role::reference ? kVariableV2 : kVarHandle, names.claim(settings.scope, state_of(handle).name),
                 {handle.dtype(), handle.shape()}, role, handle);
  captured_.emplace(impl(handle).id, at);
  variables_.push_back(at);
  return at;
}

void GraphImpl::variable_created(const Tensor& handle) { add_variable(handle, Role::variable); }

Variables GraphImpl::variables() {
  Variables found;
  for (const Endpoint at : variables_) {
    found.push_back(variable_behind(output(at).role == Role::reference ? tensor(at) : output(at).known));
  }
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
  std::vector<int> pending{endpoint_of(symbolic).node};
  while (!pending.empty()) {
    const int index = pending.back();
    pending.pop_back();
    if (!built_in_.insert(index).second || nodes_[index].op->has(Trait::shape_only)) continue;
    for (const Endpoint at : nodes_[index].inputs) pending.push_back(at.node);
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
    if (nodes_[earlier].has_effects) return nodes_[index].control_inputs.push_back(earlier);
  }
}

}  // namespace tapeflow
