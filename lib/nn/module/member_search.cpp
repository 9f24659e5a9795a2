#include "lib/nn/module/member_search.hpp"

#include <algorithm>
#include <map>

#include "lib/core/errors/debug_info.hpp"
#include "lib/core/errors/source_lines.hpp"
#include "lib/ops/state/variable_state.hpp"

namespace tapeflow::nn {
namespace {

uintptr_t number(const void* address) { return reinterpret_cast<uintptr_t>(address); }

bool is_in_constructor(const ModuleRecord& owner, const CallStack& calls) {
  return is_in_same_constructor(type_name(owner.module()), owner.construction()->calls, calls);
}

bool has_moved(const ModuleRecord& owner) { return &owner.module() != owner.construction()->address; }

/// Whether `now` is as far from the owner as `made` was at first, as a direct member is however the owner moves.
bool has_same_offset(const ModuleRecord& owner, const Construction& made, const void* now) {
  return number(now) - number(&owner.module()) == number(made.address) - number(owner.construction()->address);
}

const Module* contents_of(const Construction& made) {
  const auto record = std::static_pointer_cast<ModuleRecord>(made.module.lock());
  return record == nullptr ? nullptr : &record->module();
}

/// The module that is in the place where one was made, or null.
const Module* module_in_place(const ModuleRecord& owner, const Construction& made) {
  const Module* contents = contents_of(made);
  if (contents != nullptr && (contents == made.address || has_same_offset(owner, made, contents))) return contents;
  const Module* object = made.module_object.find();
  return object != nullptr && has_same_offset(owner, made, object) && ModuleRecord::has_one(*object) ? object : nullptr;
}

/// The entries of a listed part. Those of a built-in layer's variable are none.
std::vector<const Construction*> entries_of(const ModuleTree::Entry& part) {
  std::vector<const Construction*> entries;
  if (part.module != nullptr) entries = ModuleRecord::of(*part.module).entries();
  if (part.module == nullptr) entries = {state_of(VariableAccess::handle(part.variable)).construction.get()};
  std::erase(entries, nullptr);
  return entries;
}

/// Whether the two may have been put in one container, in a way that hides their being taken out: modules by one loop,
/// or variables as copies.
bool are_siblings(const Construction& a, const Construction& b) {
  if (a.variable_id == 0 || b.variable_id == 0) return a.calls == b.calls;
  return a.variable_object.find() == nullptr && b.variable_object.find() == nullptr;
}

/// Whether something that seems to be in its place, at `address`, may have left with its pointer or its container. One
/// sign is a listed part that the constructor did not make, and another is a listed sibling.
bool may_have_left(const ModuleRecord& owner, const Construction& made, const void* address) {
  if (owner.spans(&owner.module(), address)) return false;
  for (const ModuleTree::Entry& part : ModuleTree::unchecked(owner.module())) {
    const std::vector<const Construction*> entries = entries_of(part);
    const bool is_irrelevant = part.module == nullptr && (made.variable_id == 0 || entries.empty());
    if (is_irrelevant || part.module == &owner.module()) continue;
    bool is_from_constructor = false;
    for (const Construction* entry : entries) {
      if (are_siblings(made, *entry)) return true;
      if (owner.was_in_place_for(*entry) && is_in_constructor(owner, entry->calls)) is_from_constructor = true;
    }
    if (!is_from_constructor) return true;
  }
  return false;
}

/// Goes through the log from the first of some modules on, until the constructors of all of them must have ended.
class MemberSearch {
 public:
  MemberSearch(const ModuleTree& tree, const std::vector<const ModuleRecord*>& owners) : tree_(tree) {
    for (const ModuleRecord* owner : owners) waiting_.emplace(owner->construction()->serial, owner);
    for (const ModuleTree::Entry& entry : tree) {
      if (entry.module != nullptr) listed_.insert(entry.module);
    }
  }

  std::optional<std::vector<UnlistedMember>> run() {
    uint64_t serial = 0;
    while (!open_.empty() || !waiting_.empty()) {
      if (open_.empty()) serial = waiting_.begin()->first - 1;
      const ConstructionPointer made = construction_after(serial);
      if (made == nullptr) break;
      serial = made->serial;
      visit(made);
      if (const auto owner = waiting_.extract(serial)) open_.push_back(owner.mapped());
    }
    if (too_early_) return std::nullopt;
    std::erase_if(found_, [&](const UnlistedMember& member) { return is_part_of_another(member); });
    return std::move(found_);
  }

 private:
  void visit(const ConstructionPointer& made) {
    // In a loop, the next turn's members have the same calls as this turn's.
    std::erase_if(open_, [&](const ModuleRecord* owner) {
      return owner->construction()->thread == made->thread && owner->construction()->calls == made->calls;
    });
    if (is_accounted_for(*made)) return;
    const ModuleRecord* owner = find_owner(*made);
    if (owner == nullptr) return;
    if (made->variable_id != 0) {
      visit_variable(*owner, made);
    } else {
      visit_module(*owner, made);
    }
  }

  // This spares a program that lists everything the reading of its debug information.
  bool is_accounted_for(const Construction& made) const {
    if (made.variable_id != 0) {
      if (tree_.mentions_variable(made.variable_id)) return true;
      return made.holders.expired() && made.variable_object.find() == nullptr;
    }
    const Module* module = contents_of(made);
    if (module == nullptr) module = made.module_object.find();
    return module == nullptr || listed_.contains(module);
  }

  void visit_module(const ModuleRecord& owner, const ConstructionPointer& made) {
    const Module* member = module_in_place(owner, *made);
    if (member != nullptr && is_other_static(member, owner.module())) member = nullptr;
    if (const Module* contents = contents_of(*made); contents != nullptr && contents != member) {
      elsewhere_.insert(contents);
    }
    if (member == nullptr || tree_.mentions(*member)) return;
    found_.push_back({&owner, made, member, "", may_have_left(owner, *made, member)});
  }

  void visit_variable(const ModuleRecord& owner, const ConstructionPointer& made) {
    const detail::Fate fate = made->variable_object.follow();
    const Variable* object = made->variable_object.find();
    // A copy that the constructor took before it destroyed the object is a member, and so is what it moved it to.
    const bool left_later = (fate.moved || object == nullptr) && !is_in_constructor(owner, fate.calls);
    if (object == nullptr) {
      if (left_later || fate.assigned) return;
      found_.push_back({&owner, made, nullptr, made->variable_name, may_have_left(owner, *made, object)});
      return;
    }
    if (left_later && !(has_moved(owner) && is_near(owner, object))) return;
    if (!object->defined() || tree_.mentions_variable(object->id()) || is_other_static(object, owner.module())) return;
    // It was given a variable that somebody else may own, or it is in the object that the owner was moved from.
    const bool is_shared = detail::AnchorAccess::holders(*object).use_count() != 1;
    if (object->id() != made->variable_id && (is_shared || has_moved(owner))) return;
    found_.push_back({&owner, made, nullptr, object->name(), may_have_left(owner, *made, object)});
  }

  // The size of most modules is unknown, and this is more than the members of one take.
  static bool is_near(const ModuleRecord& owner, const void* address) {
    constexpr uintptr_t kMostBytes = 16'384;
    return number(address) - number(&owner.module()) < kMostBytes;
  }

  // The layers of a Sequential stay where they are when that is moved out.
  bool is_part_of_another(const UnlistedMember& member) const {
    return std::ranges::any_of(elsewhere_, [&](const Module* other) {
      if (other == member.module) return false;
      const ModuleTree parts = ModuleTree::unchecked(*other);
      return member.module != nullptr ? parts.mentions(*member.module)
                                      : parts.mentions_variable(member.made->variable_id);
    });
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
    if (is_in_constructor(owner, call_stack())) too_early_ = true;
    return !too_early_;
  }

  const ModuleTree& tree_;
  std::unordered_set<const Module*> listed_;
  std::map<uint64_t, const ModuleRecord*> waiting_;
  std::vector<const ModuleRecord*> open_;        // Outer ones first.
  std::unordered_set<const Module*> elsewhere_;  // Made by a constructor, but not in that place now.
  std::vector<UnlistedMember> found_;
  bool too_early_ = false;
};

}  // namespace

std::optional<std::vector<UnlistedMember>> find_unlisted_members(const ModuleTree& tree,
                                                                 const std::vector<const ModuleRecord*>& owners) {
  return MemberSearch(tree, owners).run();
}

bool is_other_static(const void* address, const Module& owner) {
  const std::string& symbol = symbol_at(number(address));
  return !symbol.empty() && symbol != symbol_at(number(&owner));
}

}  // namespace tapeflow::nn
