#include "lib/nn/module/module_tree.hpp"

#include "lib/core/errors/debug_info.hpp"
#include "lib/core/errors/fail.hpp"
#include "lib/nn/module/module_record.hpp"
#include "lib/nn/module/unlisted_members.hpp"
#include "lib/ops/state/variable_state.hpp"

namespace tapeflow::nn {
namespace {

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
  shared.frozen = true;  // It comes with variables(), which may go to an optimizer.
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

ModuleTree::ModuleTree(const Module& root) {
  entries_.reserve(16);
  visit("", root);
  refuse_unlisted_members(*this);
}

ModuleTree ModuleTree::unchecked(const Module& root) {
  ModuleTree tree;
  tree.renames_parts_ = true;
  tree.visit("", root);
  return tree;
}

void ModuleTree::omit(const std::vector<Parts::Part>& parts) {
  for (const Parts::Part& part : parts) {
    if (part.module == nullptr) {
      omitted_variables_.insert(part.variable.id());
    } else if (omitted_modules_.insert(part.module).second) {
      Parts listed;
      part.module->list_parts(listed);
      omit(listed.parts_);
      omit(listed.omitted_);
    }
  }
}

void ModuleTree::visit(const std::string& path, const Module& module) {
  if (!modules_seen_.insert(&module).second) return;
  module.status();  // Refuses one that was moved from, whose parts are gone.
  entries_.push_back({.path = path, .module = &module});

  Parts listed;
  module.list_parts(listed);
  if (!listed.omitted_.empty()) omit(listed.omitted_);
  Set<std::string_view> names;
  for (Parts::Part& part : listed.parts_) {
    if (!names.insert(part.name).second) fail("{}: two of its parts are named \"{}\"", type_name(module), part.name);
    std::string inner = path.empty() ? part.name : path + "/" + part.name;
    if (part.module != nullptr) {
      ModuleRecord& record = ModuleRecord::of(*part.module);
      const bool needs_name = renames_parts_ || !record.has_parent(module);
      if (needs_name && !modules_seen_.contains(part.module)) record.set_parent(module, part.name);
      visit(inner, *part.module);
    } else if (variables_seen_.insert(part.variable.id()).second) {
      entries_.push_back({std::move(inner), nullptr, std::move(part.variable), part.is_state});
    }
  }
}

std::string type_name(const Module& module) { return type_name(typeid(module)); }

std::string type_name(const std::type_info& type) {
  const std::string name = demangled(type.name());
  const size_t last_scope = name.rfind("::", name.ends_with('>') ? name.find('<') : std::string::npos);
  return last_scope == std::string::npos ? name : name.substr(last_scope + 2);
}

std::string describe(const ModuleTree::Entry& entry) {
  if (entry.module != nullptr) return type_name(*entry.module);
  return tapeflow::describe(entry.variable.dtype(), entry.variable.shape());
}

}  // namespace tapeflow::nn
