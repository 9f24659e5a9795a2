// Parts, the list that a module's `list_parts` fills in.
#include "tapeflow/nn/module.hpp"

#include "lib/core/errors/fail.hpp"
#include "lib/ops/state/variable_state.hpp"

namespace tapeflow::nn {
namespace {

// Paths join these names with slashes.
std::string checked_name(std::string name) {
  if (name.empty() || name.find('/') != std::string::npos) {
    fail("list_parts: \"{}\" cannot name a part; give a name that is not empty and has no \"/\"", name);
  }
  return name;
}

}  // namespace

void Parts::add(std::string name, const Variable& weight) {
  if (weight.defined()) parts_.push_back({.name = checked_name(std::move(name)), .variable = weight});
}

void Parts::add_state(std::string name, const Variable& state) {
  if (!state.defined()) return;
  VariableState& shared = state_of(VariableAccess::handle(state));
  shared.frozen = true;  // `variables()` includes state, and a user may pass that whole list to an optimizer.
  shared.is_module_state = true;
  parts_.push_back({.name = checked_name(std::move(name)), .variable = state, .is_state = true});
}

void Parts::add(std::string name, const Module& module) {
  parts_.push_back({.name = checked_name(std::move(name)), .module = &module});
}

void Parts::omit(const Variable& variable) {
  if (variable.defined()) omitted_.push_back({.name = "", .variable = variable});
}

void Parts::omit(const Module& module) { omitted_.push_back({.name = "", .module = &module}); }

void Parts::add_list(const std::string& name, Parts list) {
  const std::string prefix = checked_name(name) + "/";
  for (Part& part : list.parts_) {
    part.name.insert(0, prefix);
    parts_.push_back(std::move(part));
  }
}

}  // namespace tapeflow::nn
