// A module with everything in it, as one flat list.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <typeinfo>
#include <unordered_set>
#include <vector>

#include "lib/core/pool.hpp"
#include "tapeflow/nn/module.hpp"

namespace tapeflow::nn {

class ModuleTree {
 public:
  struct Entry {
    std::string path;      // Empty for the root.
    const Module* module;  // Null for a variable.
    Variable variable = {};
    bool is_state = false;
  };

  /// Throws if the `list_parts` of one of the modules leaves out a member.
  explicit ModuleTree(const Module& root);
  /// Without that check. It also brings the paths that errors give up to date.
  static ModuleTree unchecked(const Module& root);

  /// Depth first, with each module before its parts. What is shared comes once, under its first name.
  pool::Vector<Entry>::const_iterator begin() const { return entries_.begin(); }
  pool::Vector<Entry>::const_iterator end() const { return entries_.end(); }
  size_t size() const { return entries_.size(); }
  const Entry& operator[](size_t index) const { return entries_[index]; }

  /// Whether some `list_parts` adds or omits it.
  bool mentions(const Module& module) const {
    return modules_seen_.contains(&module) || omitted_modules_.contains(&module);
  }
  bool mentions_variable(uint64_t id) const { return variables_seen_.contains(id) || omitted_variables_.contains(id); }

  /// Tells from now on whether any of the modules was assigned to or got a layer. It may outlive them.
  std::function<bool()> watch_for_changes() const;

 private:
  // An eager training step lists its model, so these take their memory from the pool.
  template <class T>
  using Set = std::unordered_set<T, std::hash<T>, std::equal_to<T>, pool::Allocator<T>>;

  ModuleTree() = default;
  void visit(const std::string& path, const Module& module);
  void omit(const std::vector<Parts::Part>& parts);

  bool renames_parts_ = false;  // Off for speed, since an eager training step lists its model.
  pool::Vector<Entry> entries_;
  Set<const Module*> modules_seen_;
  Set<uint64_t> variables_seen_;
  Set<const Module*> omitted_modules_;
  Set<uint64_t> omitted_variables_;
};

/// The name of its class, without namespaces.
std::string type_name(const Module& module);
std::string type_name(const std::type_info& type);

/// A module's type, or a variable's dtype and shape.
std::string describe(const ModuleTree::Entry& entry);

}  // namespace tapeflow::nn
