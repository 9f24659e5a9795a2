// A module with all its sub-modules and variables, flattened into one list by calling `list_parts` recursively.
// `variables()`, `set_training`, `clone`, `summary` and checkpoints are all loops over this list.
//
// Building the list catches a part that was moved from, a member that is not listed (see unlisted_members.hpp), and two
// parts of one name:
//
//     parts.add("layer", first);
//     parts.add("layer", second);  // Net: two of its parts are named "layer"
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
  /// A module or a variable.
  struct Entry {
    std::string path;                // Empty for the root.
    const Module* module = nullptr;  // Null for a variable.
    Variable variable = {};
    bool is_state = false;

    bool is_module() const { return module != nullptr; }
    bool is_variable() const { return module == nullptr; }
    bool is_weight() const { return is_variable() && !is_state; }
  };

  /// Throws if the `list_parts` of one of the modules leaves out a member.
  explicit ModuleTree(const Module& root);
  /// Skips that check. Like `refresh_paths`, it records every sub-module's present name.
  static ModuleTree unchecked(const Module& root);
  /// Brings up to date the paths by which errors name the sub-modules of `root`.
  static void refresh_paths(const Module& root) { unchecked(root); }

  /// The order is depth first, with each module before its parts. A shared part comes once, under its first name.
  pool::Vector<Entry>::const_iterator begin() const { return entries_.begin(); }
  pool::Vector<Entry>::const_iterator end() const { return entries_.end(); }
  size_t size() const { return entries_.size(); }
  const Entry& operator[](size_t index) const { return entries_[index]; }

  /// Whether some `list_parts` in the tree passes it to `Parts::add` or `Parts::omit`. Omitting a module also mentions
  /// everything in it.
  bool mentions(const Module& module) const {
    return modules_seen_.contains(&module) || omitted_modules_.contains(&module);
  }
  bool mentions_variable(uint64_t id) const { return variables_seen_.contains(id) || omitted_variables_.contains(id); }

  /// Gives a function that tells whether, since this call, any module in the tree took part in an assignment or got
  /// another layer. The function may outlive the modules.
  std::function<bool()> watch_for_changes() const;

 private:
  // Every eager training step builds a tree, for `trainable_variables()`, so the containers use the memory pool.
  template <class T>
  using Set = std::unordered_set<T, std::hash<T>, std::equal_to<T>, pool::Allocator<T>>;

  ModuleTree() = default;
  void add_module(const std::string& path, const Module& module);
  void record_parent(const Module& parent, const Parts::Part& child) const;
  void omit(const std::vector<Parts::Part>& parts);

  // Recording a name takes a lock, so by default it is done only for a sub-module whose parent has changed.
  bool records_all_names_ = false;
  pool::Vector<Entry> entries_;
  Set<const Module*> modules_seen_;
  Set<uint64_t> variables_seen_;
  Set<const Module*> omitted_modules_;
  Set<uint64_t> omitted_variables_;
};

/// The name of a class, without namespaces.
std::string type_name(const Module& module);
std::string type_name(const std::type_info& type);

/// A module's type, or a variable's dtype and shape.
std::string describe(const ModuleTree::Entry& entry);

}  // namespace tapeflow::nn
