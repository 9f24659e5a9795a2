#include "lib/graph/first_generation/ref_variable.hpp"

#include "lib/core/errors/fail.hpp"
#include "lib/dispatch/context.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow {
namespace {

// Only a graph makes such a node, for a variable that exists, so the op cannot be run by name.
constexpr OpDef kVariableV2 = source_op("VariableV2", "ref", ArgRole::reference);

Variable make_ref_variable(const Operand& initial_value, const VariableOptions& options) {
  GraphImpl* graph = current_graph();
  if (graph == nullptr || !graph->is_user_graph()) {
    fail("RefVariable: it exists only in a Graph; make it under graph.as_default(), or use tf::Variable");
  }

  const ModeScope eager(nullptr);  // Otherwise the graph would give the new Variable a node of the plain kind.
  const Tensor handle = VariableAccess::handle(Variable(initial_value, options));
  const Endpoint at = graph->add_variable(kVariableV2, handle, Role::reference);
  return variable_behind(graph->tensor(at));
}

}  // namespace

RefVariable::RefVariable(const Operand& initial_value, const VariableOptions& options)
    : Variable(make_ref_variable(initial_value, options)) {}

void pass_reference_through(const GraphImpl& graph, Node& node) {
  const Signature& signature = node.op->signature();
  if (signature.outputs.size() == 0 || signature.outputs[0].role != ArgRole::reference) return;
  node.outputs[0].role = Role::reference;
  node.outputs[0].known = graph.output(node.inputs[0]).known;
}

Variable variable_of_either_kind(GraphImpl& graph, Endpoint at) {
  const NodeOutput& output = graph.output(at);
  return variable_behind(output.role == Role::reference ? graph.tensor(at) : output.known);
}

Tensors read_references(Tensors tensors) {
  for (Tensor& tensor : tensors) {
    if (impl(tensor).role != Role::value) tensor = identity(tensor);
  }
  return tensors;
}

}  // namespace tapeflow
