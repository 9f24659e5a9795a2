// C++ cannot list the members of a class, so they are recognised by how they were made. A module owns what was made or
// moved into its own bytes, if its size is known, and what its constructor made, if that shows on the stack.
// Anything else may be borrowed, and is let be.
#include "lib/nn/unlisted_members.hpp"

#include <algorithm>
#include <map>
#include <string_view>

#include "lib/core/fail.hpp"
#include "lib/core/source_lines.hpp"
#include "lib/nn/module_record.hpp"

namespace tapeflow::nn {
namespace {

[[noreturn]] void fail_unlisted(const Module& owner, const std::string& member, const Construction* made) {
  const std::vector<std::string> lines = made == nullptr ? std::vector<std::string>() : user_lines(made->calls);
  fail(
      "{}: its list_parts leaves out {}{}, which would not be trained or saved; name it with parts.add, or with "
      "parts.omit if that is meant",
      type_name(owner), member, lines.empty() ? "" : " made at " + lines[0]);
}

bool is_built_in(const Module& module) { return std::string_view(typeid(module).name()).starts_with("N8tapeflow"); }

bool is_in_constructor(const ModuleRecord& owner, const CallStack& calls) {
  return is_in_same_constructor(type_name(owner.module()), owner.construction()->calls, calls);
}

/// Goes through the log from the first of some modules on, until the constructors of all of them must have ended.
class MemberSearch {
 public:
  MemberSearch(const ModuleTree& tree, std::map<uint64_t, const ModuleRecord*> owners_by_serial)
      : tree_(tree), waiting_(std::move(owners_by_serial)) {
    for (const ModuleTree::Entry& entry : tree) {
      if (entry.module != nullptr) listed_.insert(&ModuleRecord::of(*entry.module));
    }
  }

  /// Throws for an unlisted member. Gives false if it is too early to tell.
  bool run() {
    uint64_t serial = 0;
    while (!open_.empty() || !waiting_.empty()) {
      if (open_.empty()) serial = waiting_.begin()->first - 1;
      const ConstructionPointer made = construction_after(serial);
      if (made == nullptr) break;
      serial = made->serial;
      visit(*made);
      if (const auto owner = waiting_.extract(serial)) open_.push_back(owner.mapped());
    }
    return !too_early_;
  }

 private:
  void visit(const Construction& made) {
    // In a loop, the next turn's members have the same calls as this turn's.
    std::erase_if(open_, [&](const ModuleRecord* owner) {
      return owner->construction()->thread == made.thread && owner->construction()->calls == made.calls;
    });
    const auto record = std::static_pointer_cast<ModuleRecord>(made.module.lock());
    const bool is_variable = made.variable_id != 0;
    if (is_variable ? tree_.mentions_variable(made.variable_id) : record == nullptr || listed_.contains(record.get())) {
      return;
    }
    const ModuleRecord* owner = find_owner(made);
    if (owner == nullptr) return;
    if (is_variable) fail_unlisted(owner->module(), fmt::format("the variable \"{}\"", made.variable_name), &made);
    refuse_if_unlisted(tree_, owner->module(), record->module());
  }

  // Whatever a module does not own was made after its constructor ended, and so is all that follows.
  const ModuleRecord* find_owner(const Construction& made) {
    for (auto i = std::ssize(open_) - 1; i >= 0; --i) {
      if (open_[i]->construction()->thread != made.thread) continue;
      if (owns(*open_[i], made)) return open_[i];
      open_.erase(open_.begin() + i);
    }
    return nullptr;
  }

  bool owns(const ModuleRecord& owner, const Construction& made) {
    if (!owner.was_in_place_for(made)) return false;
    if (owner.spans(owner.construction()->address, made.address)) return true;
    if (!is_in_constructor(owner, made.calls)) return false;
    // While the constructor runs, its local variables are alive too.
    if (is_in_constructor(owner, call_stack())) too_early_ = true;
    return !too_early_;
  }

  const ModuleTree& tree_;
  std::unordered_set<const ModuleRecord*> listed_;
  std::map<uint64_t, const ModuleRecord*> waiting_;
  std::vector<const ModuleRecord*> open_;  // Outer ones first.
  bool too_early_ = false;
};

}  // namespace

void refuse_if_unlisted(const ModuleTree& tree, const Module& owner, const Module& member) {
  if (tree.mentions(member)) return;
  const ModuleTree parts = ModuleTree::unchecked(member);
  for (const ModuleTree::Entry& part : parts) {
    if (part.module == nullptr && !tree.mentions_variable(part.variable.id())) {
      fail_unlisted(owner, "a " + type_name(member), ModuleRecord::of(member).construction());
    }
  }
  // Without variables it does no harm, unless it turns out to read its mode.
  for (const ModuleTree::Entry& part : parts) {
    if (part.module != nullptr && !tree.mentions(*part.module)) ModuleRecord::of(*part.module).set_left_out_by(owner);
  }
}

void refuse_unlisted_members(const ModuleTree& tree) {
  const auto is_checked = [](const ModuleTree::Entry& entry) {
    return entry.module == nullptr || ModuleRecord::of(*entry.module).is_checked();
  };
  if (std::all_of(tree.begin(), tree.end(), is_checked)) return;

  std::map<uint64_t, const ModuleRecord*> owners;
  for (const ModuleTree::Entry& entry : tree) {
    if (entry.module == nullptr) continue;
    const ModuleRecord& record = ModuleRecord::of(*entry.module);
    if (record.is_checked() || record.construction() == nullptr || is_built_in(*entry.module)) continue;
    owners.emplace(record.construction()->serial, &record);
  }
  if (!owners.empty() && !MemberSearch(tree, std::move(owners)).run()) return;
  for (const ModuleTree::Entry& entry : tree) {
    if (entry.module != nullptr) ModuleRecord::of(*entry.module).set_checked();
  }
}

}  // namespace tapeflow::nn
