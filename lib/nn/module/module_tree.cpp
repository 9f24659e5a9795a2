#include "lib/nn/module/module_tree.hpp"

#include <algorithm>

#include "lib/core/errors/debug_info.hpp"
#include "lib/core/errors/fail.hpp"
#include "lib/nn/module/module_record.hpp"
#include "lib/nn/module/module_status.hpp"
#include "lib/nn/module/unlisted_members.hpp"

namespace tapeflow::nn {

ModuleTree::ModuleTree(const Module& root) {
  constexpr size_t kEntriesOfASmallModel = 16;
  entries_.reserve(kEntriesOfASmallModel);
  add_module("", root);
  refuse_unlisted_members(*this);
}

ModuleTree ModuleTree::unchecked(const Module& root) {
  ModuleTree tree;
  tree.records_all_names_ = true;
  tree.add_module("", root);
  return tree;
}

void ModuleTree::add_module(const std::string& path, const Module& module) {
  if (!modules_seen_.insert(&module).second) return;
  module.status();  // Throws for a module that was moved from, whose parts are gone.
  entries_.push_back({.path = path, .module = &module});

  Parts listed;
  module.list_parts(listed);
  if (!listed.omitted_.empty()) omit(listed.omitted_);

  Set<std::string_view> names;
  for (Parts::Part& part : listed.parts_) {
    if (!names.insert(part.name).second) fail("{}: two of its parts are named \"{}\"", type_name(module), part.name);

    std::string part_path = path.empty() ? part.name : path + "/" + part.name;
    if (part.module != nullptr) {
      record_parent(module, part);
      add_module(part_path, *part.module);
    } else if (variables_seen_.insert(part.variable.id()).second) {
      entries_.push_back(
          {.path = std::move(part_path), .variable = std::move(part.variable), .is_state = part.is_state});
    }
  }
}

void ModuleTree::record_parent(const Module& parent, const Parts::Part& child) const {
  ModuleRecord& record = ModuleRecord::of(*child.module);
  if (!records_all_names_ && record.has_parent(parent)) return;
  if (modules_seen_.contains(child.module)) return;  // A shared module keeps its first name.
  record.set_parent(parent, child.name);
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

std::function<bool()> ModuleTree::watch_for_changes() const {
  struct Watched {
    std::shared_ptr<const Module::Status> status;
    uint64_t revision;
  };
  std::vector<Watched> modules;
  for (const Entry& entry : entries_) {
    if (!entry.is_module()) continue;
    const std::shared_ptr<Module::Status>& status = entry.module->status();
    modules.push_back({.status = status, .revision = status->revision});
  }

  const auto has_changed = [](const Watched& watched) { return watched.status->revision != watched.revision; };
  return [modules, has_changed] { return std::ranges::any_of(modules, has_changed); };
}

std::string type_name(const Module& module) { return type_name(typeid(module)); }

std::string type_name(const std::type_info& type) {
  const std::string name = demangled(type.name());
  // Template arguments keep their namespaces.
  const size_t arguments_start = name.ends_with('>') ? name.find('<') : std::string::npos;
  const size_t last_separator = name.rfind("::", arguments_start);
  return last_separator == std::string::npos ? name : name.substr(last_separator + 2);
}

std::string describe(const ModuleTree::Entry& entry) {
  if (entry.is_module()) return type_name(*entry.module);
  return tapeflow::describe(entry.variable.dtype(), entry.variable.shape());
}

}  // namespace tapeflow::nn
