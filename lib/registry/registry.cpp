// The table of ops by name, the checks on a user's op, and running an op with named attributes.
#include "tapeflow/extend/registry.hpp"

#include <algorithm>
#include <map>

#include "kernels/runtime/fork_safe_mutex.hpp"
#include "lib/dispatch/signature.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/registry/families.hpp"

namespace tapeflow {
namespace {

struct Registry {
  Registry() {
    for (const OpList family : built_in_families()) {
      for (const OpDef* op : family) ops.emplace(op->name(), op);
    }
  }

  std::mutex& mutex = kernels::fork_safe_mutex<Registry>();
  std::map<std::string_view, const OpDef*> ops;
};

// It is never destroyed, so that the destructors of other statics can still find ops.
Registry& registry() {
  static constinit Registry* instance = nullptr;
  static constinit std::once_flag made;  // For the same reason as in fork_safe_mutex.hpp.
  std::call_once(made, [] { instance = new Registry; });
  return *instance;
}

/// Checks that the op declares the attributes which an input or output names, with the right kinds.
void check_arg(const OpDef& op, const ArgDef& arg) {
  const auto require = [&](std::string_view attr, int index, AttrKind kind) {
    if (attr.empty()) return;
    if (index >= 0 && op.signature().attrs[index].kind == kind) return;
    fail("register_op: {} of {} needs the {} attribute {}", arg.name, op.name(), to_string(kind), attr);
  };
  const bool is_mixed_list = arg.is_list && arg.number_attr.empty();
  require(arg.type_attr, arg.type_index, is_mixed_list ? AttrKind::type_list : AttrKind::type);
  require(arg.number_attr, arg.number_index, AttrKind::integer);
}

void check_definition(const OpDef& op) {
  const detail::Behaviour& rules = behaviour(op);
  for (const ArgDef& arg : op.signature().inputs) check_arg(op, arg);
  for (const ArgDef& arg : op.signature().outputs) check_arg(op, arg);
  if (op.signature().outputs.size() > 0 && rules.shape == nullptr && rules.shapes == nullptr) {
    fail("register_op: {} has no shape rule", op.name());
  }
  if (rules.prepare == nullptr && rules.evaluate == nullptr && !op.has(Trait::aliases_input)) {
    fail("register_op: {} has no kernel", op.name());
  }
  if (op.has_gradient() == op.has(Trait::no_derivative)) {
    fail("register_op: {} needs either a gradient rule or Trait::no_derivative", op.name());
  }
}

// Lets an integer stand for a float, and a list of integers for a shape or for floats.
Attr coerce(const Attr& attr, AttrKind kind) {
  if (attr.kind() == AttrKind::integer && kind == AttrKind::floating) return static_cast<double>(attr.get<int64_t>());
  if (attr.kind() != AttrKind::integer_list) return attr;
  const auto numbers = attr.get<std::vector<int64_t>>();
  if (kind == AttrKind::shape) return Shape(numbers);
  if (kind == AttrKind::floating_list) return std::vector<double>(numbers.begin(), numbers.end());
  return attr;
}

void check_attr_name(const Signature& signature, const std::string& name) {
  const auto has_name = [&](const AttrDef& def) { return def.name == name; };
  const AttrDef* def = std::find_if(signature.attrs.begin(), signature.attrs.end(), has_name);
  if (def == signature.attrs.end()) {
    fail("{}: has no attribute {}; it is {}", signature.name, name, to_string(signature));
  }
  if (is_inferred(*def)) {
    fail("{}: the attribute {} is inferred from the input {}, and cannot be given", signature.name, def->name,
         signature.inputs[def->bound_by].name);
  }
}

/// The attributes in the order that `execute` takes them, with defaults for those that are not given.
std::vector<Attr> positional_attrs(const Signature& signature, const Attrs& given) {
  for (const auto& [name, value] : given) check_attr_name(signature, name);

  std::vector<Attr> attrs;
  for (const AttrDef& def : signature.attrs) {
    if (is_inferred(def)) continue;
    const auto found = given.find(std::string(def.name));
    if (found == given.end() && !def.has_default) {
      fail("{}: the attribute {} is missing, and has no default", signature.name, def.name);
    }
    attrs.push_back(found != given.end() ? coerce(found->second, def.kind) : def.default_value());
  }
  return attrs;
}

}  // namespace

std::vector<std::string> list_ops() {
  const std::lock_guard lock(registry().mutex);
  std::vector<std::string> names;
  for (const auto& [name, op] : registry().ops) names.emplace_back(name);
  return names;
}

const OpDef& find_op(std::string_view name) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().ops.find(name);
  if (found == registry().ops.end()) fail("there is no op named {}; tf::list_ops() gives the names", name);
  return *found->second;
}

void register_op(const OpDef& op) {
  check_definition(op);
  const std::lock_guard lock(registry().mutex);
  const auto [entry, is_new] = registry().ops.emplace(op.name(), &op);
  if (!is_new && entry->second != &op) fail("register_op: the name {} is taken", op.name());
}

Tensors execute_op(std::string_view name, const Tensors& inputs, const Attrs& attrs, const NameOptions& options) {
  const OpDef& op = find_op(name);
  return execute_all(op, inputs_of(inputs), positional_attrs(op.signature(), attrs), options.name);
}

Tensors execute_op(std::string_view name, std::initializer_list<Operand> inputs, const Attrs& attrs,
                   const NameOptions& options) {
  return execute_op(name, resolve_operands(find_op(name), inputs), attrs, options);
}

}  // namespace tapeflow
