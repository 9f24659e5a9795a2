#include "lib/nn/module/member_search.hpp"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "lib/core/errors/debug_info.hpp"
#include "lib/core/errors/source_lines.hpp"
#include "lib/ops/state/variable_state.hpp"

// Throughout, `made` is the log entry of a possible member, and `owner` is the module whose member it may be.

namespace tapeflow::nn {
namespace {

bool is_variable(const Construction& made) { return made.variable_id != 0; }

/// Whether a call stack was taken inside the owner's constructor.
bool is_in_constructor(const ModuleRecord& owner, const CallStack& calls) {
  return is_in_same_constructor(type_name(owner.module()), owner.construction()->calls, calls);
}

bool has_moved(const ModuleRecord& owner) { return &owner.module() != owner.construction()->address; }

/// Whether `address` has the offset from the owner that `made` had at construction. A direct member keeps its offset
/// wherever the owner is moved.
bool has_same_offset(const ModuleRecord& owner, const Construction& made, const void* address) {
  const uintptr_t offset_then = as_integer(made.address) - as_integer(owner.construction()->address);
  const uintptr_t offset_now = as_integer(address) - as_integer(&owner.module());
  return offset_now == offset_then;
}

/// Whether `address` may be within the owner, whose size is unknown unless it is a Cloneable.
bool may_be_within(const ModuleRecord& owner, const void* address) {
  constexpr uintptr_t kLargestLikelyModule = 16'384;  // In bytes.
  return as_integer(address) - as_integer(&owner.module()) < kLargestLikelyModule;
}

/// The object that now holds the contents of the module that was made, or null if they were destroyed.
const Module* holder_of_contents(const Construction& made) {
  const auto record = std::static_pointer_cast<ModuleRecord>(made.module.lock());
  return record == nullptr ? nullptr : &record->module();
}

/// The module that now fills the place where one was made, or null. It is the original or one that was assigned there.
const Module* module_in_place(const ModuleRecord& owner, const Construction& made) {
  const Module* original = holder_of_contents(made);
  if (original != nullptr && (original == made.address || has_same_offset(owner, made, original))) return original;

  const Module* object = made.module_object.find();
  if (object == nullptr || !has_same_offset(owner, made, object)) return nullptr;
  return ModuleRecord::was_moved_from(*object) ? nullptr : object;
}

/// The log entries of a listed part. The variables of built-in layers have none.
std::vector<const Construction*> log_entries_of(const ModuleTree::Entry& part) {
  if (part.is_module()) return ModuleRecord::of(*part.module).log_entries();
  const Construction* made = state_of(VariableAccess::handle(part.variable)).construction.get();
  if (made == nullptr) return {};
  return {made};
}

/// Whether two objects may have been put in the same container, where the removal of either could not be observed. That
/// holds for modules made by the same loop, and for variables whose original handles are gone, as happens when they are
/// copied from an initialiser list.
bool are_siblings(const Construction& a, const Construction& b) {
  if (!is_variable(a) || !is_variable(b)) return a.calls == b.calls;
  return a.variable_object.find() == nullptr && b.variable_object.find() == nullptr;
}

/// Whether the owner may have given away the unlisted object at `address`, by moving its pointer or container. Two
/// kinds of listed part suggest so. A sibling (see `are_siblings`) shows that the container is listed, and so no longer
/// holds the object. A part that the constructor did not make may be the object's replacement.
bool may_have_left(const ModuleRecord& owner, const Construction& made, const void* address) {
  if (owner.contains(address)) return false;

  const auto is_sibling = [&](const Construction* entry) { return are_siblings(made, *entry); };
  const auto is_from_constructor = [&](const Construction* entry) {
    return owner.may_have_constructed(*entry) && is_in_constructor(owner, entry->calls);
  };
  for (const ModuleTree::Entry& part : ModuleTree::unchecked(owner.module())) {
    if (part.module == &owner.module()) continue;
    const std::vector<const Construction*> entries = log_entries_of(part);
    // A listed variable is evidence only about another variable, and only if it is in the log.
    if (part.is_variable() && (!is_variable(made) || entries.empty())) continue;

    if (std::ranges::any_of(entries, is_sibling)) return true;
    if (std::ranges::none_of(entries, is_from_constructor)) return true;
  }
  return false;
}

/// One pass over the stretches of the log that were written while the constructor of an owner may have been running.
class MemberSearch {
 public:
  MemberSearch(const ModuleTree& tree, const std::vector<const ModuleRecord*>& owners) : tree_(tree) {
    for (const ModuleRecord* owner : owners) upcoming_owners_.emplace(owner->construction()->serial, owner);
    for (const ModuleTree::Entry& entry : tree) {
      if (entry.is_module()) listed_modules_.insert(entry.module);
    }
  }

  std::optional<std::vector<UnlistedMember>> run() {
    uint64_t serial = 0;
    while (!open_owners_.empty() || !upcoming_owners_.empty()) {
      // With no constructor open, skip ahead to just before the next owner's entry.
      if (open_owners_.empty()) serial = upcoming_owners_.begin()->first - 1;
      const ConstructionPointer made = construction_after(serial);
      if (made == nullptr) break;
      serial = made->serial;

      visit(made);
      if (const auto starting = upcoming_owners_.extract(serial)) open_owners_.push_back(starting.mapped());
    }

    if (is_too_early_) return std::nullopt;
    std::erase_if(found_, [&](const UnlistedMember& member) { return left_inside_another_module(member); });
    return std::move(found_);
  }

 private:
  void visit(const ConstructionPointer& made) {
    close_owners_made_at_same_call(*made);
    if (is_listed_or_gone(*made)) return;

    const ModuleRecord* owner = find_owner(*made);
    if (owner == nullptr) return;
    if (is_variable(*made)) {
      visit_variable(*owner, made);
    } else {
      visit_module(*owner, made);
    }
  }

  // When a loop makes several modules, call stacks cannot tell the members of one from those of the next. But the next
  // module's own entry shows that the previous constructor has ended.
  void close_owners_made_at_same_call(const Construction& made) {
    std::erase_if(open_owners_, [&](const ModuleRecord* owner) {
      return owner->construction()->thread == made.thread && owner->construction()->calls == made.calls;
    });
  }

  // Testing this first means that a program which lists everything never has its debug information read.
  bool is_listed_or_gone(const Construction& made) const {
    if (is_variable(made)) {
      if (tree_.mentions_variable(made.variable_id)) return true;
      return made.holders.expired() && made.variable_object.find() == nullptr;
    }
    const Module* module = holder_of_contents(made);
    if (module == nullptr) module = made.module_object.find();
    return module == nullptr || listed_modules_.contains(module);
  }

  /// The innermost open owner that made the object, or null. If an owner did not make it, then that owner's constructor
  /// had ended and made nothing later in the log either, so the owner is closed.
  const ModuleRecord* find_owner(const Construction& made) {
    for (auto i = std::ssize(open_owners_) - 1; i >= 0; --i) {
      const ModuleRecord* owner = open_owners_[i];
      if (owner->construction()->thread != made.thread) continue;
      if (was_made_by(*owner, made)) return owner;
      open_owners_.erase(open_owners_.begin() + i);
    }
    return nullptr;
  }

  bool was_made_by(const ModuleRecord& owner, const Construction& made) {
    if (!owner.may_have_constructed(made)) return false;
    if (owner.contained_at_construction(made.address)) return true;
    if (!is_in_constructor(owner, made.calls)) return false;

    // If the constructor is still running, the object may be one of its local variables.
    if (is_in_constructor(owner, call_stack())) is_too_early_ = true;
    return !is_too_early_;
  }

  void visit_module(const ModuleRecord& owner, const ConstructionPointer& made) {
    const Module* member = module_in_place(owner, *made);
    if (member != nullptr && is_in_unrelated_static(member, owner.module())) member = nullptr;

    const Module* original = holder_of_contents(*made);
    if (original != nullptr && original != member) modules_elsewhere_.insert(original);

    if (member == nullptr || tree_.mentions(*member)) return;
    found_.push_back(
        {.owner = &owner, .made = made, .module = member, .may_have_left = may_have_left(owner, *made, member)});
  }

  void visit_variable(const ModuleRecord& owner, const ConstructionPointer& made) {
    const detail::Fate fate = made->variable_object.follow();
    const Variable* object = made->variable_object.find();
    const bool was_moved_or_destroyed = fate.moved || object == nullptr;
    const bool left_after_constructor = was_moved_or_destroyed && !is_in_constructor(owner, fate.calls);

    if (object == nullptr) {
      // The variable lives on in a copy of the handle, which is a member if the constructor destroyed the original.
      if (!left_after_constructor && !fate.assigned) add_variable(owner, made, made->variable_name, object);
      return;
    }

    // A later move takes the variable out of the owner, unless it was part of moving the owner itself.
    const bool moved_with_owner = has_moved(owner) && may_be_within(owner, object);
    if (left_after_constructor && !moved_with_owner) return;

    if (!object->defined() || tree_.mentions_variable(object->id())) return;
    if (is_in_unrelated_static(object, owner.module())) return;

    // A variable that was assigned later may be borrowed, if it has other handles. And if the owner has moved, the
    // assignment may have been to the object that it left behind.
    const bool holds_another_variable = object->id() != made->variable_id;
    const bool has_other_handles = detail::AnchorAccess::holders(*object).use_count() != 1;
    if (holds_another_variable && (has_other_handles || has_moved(owner))) return;

    add_variable(owner, made, object->name(), object);
  }

  /// `object` is null if only copies of the handle are left, whose addresses are unknown.
  void add_variable(const ModuleRecord& owner, const ConstructionPointer& made, const std::string& name,
                    const Variable* object) {
    found_.push_back(
        {.owner = &owner, .made = made, .variable_name = name, .may_have_left = may_have_left(owner, *made, object)});
  }

  // When a Sequential is moved out of the owner, its layers leave with it but keep their addresses.
  bool left_inside_another_module(const UnlistedMember& member) const {
    return std::ranges::any_of(modules_elsewhere_, [&](const Module* other) {
      if (other == member.module) return false;
      const ModuleTree parts = ModuleTree::unchecked(*other);
      if (member.module != nullptr) return parts.mentions(*member.module);
      return parts.mentions_variable(member.made->variable_id);
    });
  }

  const ModuleTree& tree_;
  std::unordered_set<const Module*> listed_modules_;

  std::map<uint64_t, const ModuleRecord*> upcoming_owners_;  // By the serial numbers of their entries, not yet reached.
  std::vector<const ModuleRecord*> open_owners_;  // Their constructors may be running at this entry. Outermost first.

  std::unordered_set<const Module*> modules_elsewhere_;  // Made by an owner's constructor, but not its members now.
  std::vector<UnlistedMember> found_;
  bool is_too_early_ = false;
};

}  // namespace

std::optional<std::vector<UnlistedMember>> find_unlisted_members(const ModuleTree& tree,
                                                                 const std::vector<const ModuleRecord*>& owners) {
  return MemberSearch(tree, owners).run();
}

bool is_in_unrelated_static(const void* address, const Module& owner) {
  const std::string& symbol = symbol_at(as_integer(address));  // Only static objects have symbols.
  return !symbol.empty() && symbol != symbol_at(as_integer(&owner));
}

}  // namespace tapeflow::nn
