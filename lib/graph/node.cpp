#include "lib/graph/node.hpp"

#include <algorithm>

#include "lib/dispatch/signature.hpp"
#include "lib/ops/support/op.hpp"

namespace tapeflow {
namespace {

constexpr OpDef typed_source_op(std::string_view name, std::string_view output, ArgRole role) {
  return OpDef(name)
      .output(output, "dtype", role)
      .type("dtype", kAnyType)
      .attr("shape", AttrKind::shape)
      .trait(Trait::no_derivative)
      .shape([](const OpCall& call) { return call.attr<Shape>("shape"); });
}

void refuse_unfed(const Evaluation& /*evaluation*/) { fail("it has no value until a Session feeds it one"); }

}  // namespace

constexpr OpDef kPlaceholder = evaluated_by(refuse_unfed, typed_source_op("Placeholder", "output", ArgRole::value));
constexpr OpDef kNoOp = evaluated_by([](const Evaluation&) {}, OpDef("NoOp")).trait(Trait::no_derivative);

// Only a graph makes these two, from a variable that exists, so they cannot be run by name.
constexpr OpDef kVarHandle = typed_source_op("VarHandleOp", "resource", ArgRole::variable);
constexpr OpDef kVariableV2 = typed_source_op("VariableV2", "ref", ArgRole::reference);

OpList graph_ops() {
  static constexpr const OpDef* kOps[] = {&kPlaceholder, &kNoOp};
  return kOps;
}

bool Node::reads_value_at(int input) const {
  const auto is_function = [](const Attr& attr) { return attr.kind() == AttrKind::function; };
  if (std::any_of(attrs.begin(), attrs.end(), is_function)) return false;  // The function's own nodes will.
  return InputLayout(op->signature(), inputs.size()).arg_at(input).role == ArgRole::value;
}

}  // namespace tapeflow
