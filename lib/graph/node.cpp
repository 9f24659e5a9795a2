#include "lib/graph/node.hpp"

#include <algorithm>

#include "lib/dispatch/signature.hpp"
#include "lib/ops/support/op.hpp"

namespace tapeflow {
namespace {

void refuse_unfed(const Evaluation& /*evaluation*/) { fail("it has no value until a Session feeds it one"); }

}  // namespace

constexpr OpDef kPlaceholder = evaluated_by(refuse_unfed, source_op("Placeholder", "output", ArgRole::value));
constexpr OpDef kNoOp = evaluated_by([](const Evaluation&) {}, OpDef("NoOp")).trait(Trait::no_derivative);

// Only a graph makes such a node, for a variable that exists, so the op cannot be run by name.
constexpr OpDef kVarHandle = source_op("VarHandleOp", "resource", ArgRole::variable);

OpList graph_ops() {
  static constexpr const OpDef* kOps[] = {&kPlaceholder, &kNoOp};
  return kOps;
}

bool Node::reads_value_at(int input) const {
  const auto is_function = [](const Attr& attr) { return attr.kind() == AttrKind::function; };
  // An op that runs a function hands the variable on, and the function's own nodes read it.
  if (std::any_of(attrs.begin(), attrs.end(), is_function)) return false;
  return InputLayout(op->signature(), inputs.size()).arg_at(input).role == ArgRole::value;
}

}  // namespace tapeflow
