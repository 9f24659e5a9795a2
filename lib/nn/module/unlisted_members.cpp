// C++ cannot list the members of a class, so they are recognised by how they were made. A module owns what was made or
// moved into its own bytes, if its size is known; what its constructor made, if that shows on the stack and the thing
// is still in its place; and a variable that its `forward` made and kept.
// Anything else may be borrowed, and is let be.
#include "lib/nn/module/unlisted_members.hpp"

#include <algorithm>
#include <string_view>

#include "lib/core/errors/fail.hpp"
#include "lib/core/errors/source_lines.hpp"
#include "lib/nn/module/member_search.hpp"
#include "lib/nn/module/module_record.hpp"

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

[[noreturn]] void fail_unlisted_variable(const Module& owner, const std::string& name, const Construction& made) {
  fail_unlisted(owner, fmt::format("the variable \"{}\"", name), &made);
}

/// Gives false if it is too early to tell.
bool check_what_constructors_made(const ModuleTree& tree, const std::vector<const ModuleRecord*>& owners) {
  const std::optional<std::vector<UnlistedMember>> members = find_unlisted_members(tree, owners);
  if (!members) return false;
  for (const UnlistedMember& member : *members) {
    const Module& owner = member.owner->module();
    if (member.is_doubtful) {
      if (member.module != nullptr) ModuleRecord::of(*member.module).set_suspected_owner(owner);
    } else if (member.module != nullptr) {
      refuse_if_unlisted(tree, owner, *member.module);
    } else {
      fail_unlisted_variable(owner, member.variable_name, *member.made);
    }
  }
  return true;
}

// A handle that has no copy cannot be borrowed.
bool is_unlisted_and_unshared(const ModuleTree& tree, const Construction& made) {
  return made.holders.use_count() == 1 && !tree.mentions_variable(made.variable_id);
}

/// For variables that were made before or after the constructor, and moved into the bytes of a module.
void check_variables_within(const ModuleTree& tree, std::vector<const ModuleRecord*> owners) {
  std::erase_if(owners, [](const ModuleRecord* owner) { return !owner->knows_its_size(); });
  if (owners.empty()) return;
  for (const ConstructionPointer& made : variable_constructions()) {
    if (!is_unlisted_and_unshared(tree, *made)) continue;
    const Variable* object = made->variable_object.find();
    for (const ModuleRecord* owner : owners) {
      if (!owner->spans(&owner->module(), object) || !object->defined() || object->id() != made->variable_id) continue;
      fail_unlisted_variable(owner->module(), made->variable_name, *made);
    }
  }
}

/// For variables that a `forward` made and kept.
void check_lazy_variables(const ModuleTree& tree, const ModuleRecord& owner) {
  for (const ConstructionPointer& made : owner.made_while_applied()) {
    if (!is_unlisted_and_unshared(tree, *made) || is_other_static(made->variable_object.find(), owner.module()))
      continue;
    fail_unlisted_variable(owner.module(), made->variable_name, *made);
  }
}

}  // namespace

void refuse_if_unlisted(const ModuleTree& tree, const Module& owner, const Module& member) {
  if (tree.mentions(member)) return;
  const ModuleTree parts = ModuleTree::unchecked(member);
  std::string description = "a " + type_name(member);
  for (const ModuleTree::Entry& part : parts) {
    if (part.module != nullptr && part.module != &member) {
      description = fmt::format("a {} with a {}", type_name(member), type_name(*part.module));
    }
    if (part.module == nullptr && !tree.mentions_variable(part.variable.id())) {
      fail_unlisted(owner, description, ModuleRecord::of(member).construction());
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

  std::vector<const ModuleRecord*> owners;
  for (const ModuleTree::Entry& entry : tree) {
    if (is_checked(entry) || is_built_in(*entry.module)) continue;
    const ModuleRecord& record = ModuleRecord::of(*entry.module);
    check_lazy_variables(tree, record);
    if (record.construction() != nullptr && !record.was_ever_checked()) owners.push_back(&record);
  }
  if (!check_what_constructors_made(tree, owners)) return;
  check_variables_within(tree, std::move(owners));
  for (const ModuleTree::Entry& entry : tree) {
    if (entry.module != nullptr) ModuleRecord::of(*entry.module).set_checked();
  }
}

}  // namespace tapeflow::nn
