#include "lib/nn/module/unlisted_members.hpp"

#include <algorithm>
#include <string_view>

#include "lib/core/errors/fail.hpp"
#include "lib/core/errors/source_lines.hpp"
#include "lib/nn/module/member_search.hpp"
#include "lib/nn/module/module_record.hpp"

namespace tapeflow::nn {
namespace {

using Owners = std::vector<const ModuleRecord*>;

/// As in " made at net.cpp:6", or "" if the line is unknown.
std::string where_made(const Construction* made) {
  if (made == nullptr) return "";
  const std::vector<std::string> lines = user_lines(made->calls);
  return lines.empty() ? "" : " made at " + lines[0];
}

[[noreturn]] void fail_unlisted(const Module& owner, const std::string& member, const Construction* made) {
  fail(
      "{}: its list_parts leaves out {}{}, which would not be trained or saved; name it with parts.add, or with "
      "parts.omit if that is meant",
      type_name(owner), member, where_made(made));
}

[[noreturn]] void fail_unlisted_variable(const Module& owner, const std::string& name, const Construction& made) {
  fail_unlisted(owner, fmt::format("the variable \"{}\"", name), &made);
}

bool is_built_in(const Module& module) {
  constexpr std::string_view kMangledNamespace = "N8tapeflow";
  return std::string_view(typeid(module).name()).starts_with(kMangledNamespace);
}

bool needs_check(const ModuleTree::Entry& entry) {
  return entry.is_module() && !ModuleRecord::of(*entry.module).is_checked();
}

// A variable that has only one handle cannot be borrowed: whoever holds that handle owns it.
bool is_unlisted_and_unshared(const ModuleTree& tree, const Construction& made) {
  return made.holders.use_count() == 1 && !tree.mentions_variable(made.variable_id);
}

/// Rule 1 of the header, for a member that the search found.
void refuse_constructed_member(const ModuleTree& tree, const UnlistedMember& member) {
  const Module& owner = member.owner->module();
  if (member.module == nullptr) {
    if (!member.may_have_left) fail_unlisted_variable(owner, member.variable_name, *member.made);
  } else if (member.may_have_left) {
    ModuleRecord::of(*member.module).set_suspected_owner(owner);
  } else {
    refuse_if_unlisted(tree, owner, *member.module);
  }
}

/// Rule 2, for variables that were made before or after the constructor and moved in. LayerCall applies it to modules.
void refuse_variables_within(const ModuleTree& tree, Owners owners) {
  std::erase_if(owners, [](const ModuleRecord* owner) { return !owner->knows_its_size(); });
  if (owners.empty()) return;

  for (const ConstructionPointer& made : variable_constructions()) {
    if (!is_unlisted_and_unshared(tree, *made)) continue;
    const Variable* object = made->variable_object.find();
    for (const ModuleRecord* owner : owners) {
      // The object is read only once it is known to be in an owner. Any other may belong to another thread.
      if (owner->contains(object) && object->defined() && object->id() == made->variable_id) {
        fail_unlisted_variable(owner->module(), made->variable_name, *made);
      }
    }
  }
}

/// Rule 3, for variables that the owner's `forward` made and kept.
void refuse_lazy_variables(const ModuleTree& tree, const ModuleRecord& owner) {
  for (const ConstructionPointer& made : owner.lazy_variables()) {
    if (!is_unlisted_and_unshared(tree, *made)) continue;
    if (is_in_unrelated_static(made->variable_object.find(), owner.module())) continue;
    fail_unlisted_variable(owner.module(), made->variable_name, *made);
  }
}

}  // namespace

void refuse_if_unlisted(const ModuleTree& tree, const Module& owner, const Module& member) {
  if (tree.mentions(member)) return;

  const ModuleTree parts = ModuleTree::unchecked(member);
  std::string description = "a " + type_name(member);
  for (const ModuleTree::Entry& part : parts) {
    if (part.is_module() && part.module != &member) {
      description = fmt::format("a {} with a {}", type_name(member), type_name(*part.module));
    }
    if (part.is_variable() && !tree.mentions_variable(part.variable.id())) {
      fail_unlisted(owner, description, ModuleRecord::of(member).construction());
    }
  }

  // A member without variables, such as a ReLU, is harmless unless it reads its training mode, as Dropout does.
  for (const ModuleTree::Entry& part : parts) {
    if (part.is_module() && !tree.mentions(*part.module)) ModuleRecord::of(*part.module).set_left_out_by(owner);
  }
}

void refuse_unlisted_members(const ModuleTree& tree) {
  if (std::none_of(tree.begin(), tree.end(), needs_check)) return;

  Owners never_checked;
  for (const ModuleTree::Entry& entry : tree) {
    if (!needs_check(entry) || is_built_in(*entry.module)) continue;
    const ModuleRecord& record = ModuleRecord::of(*entry.module);
    refuse_lazy_variables(tree, record);
    if (record.construction() != nullptr && !record.was_ever_checked()) never_checked.push_back(&record);
  }

  const std::optional<std::vector<UnlistedMember>> members = find_unlisted_members(tree, never_checked);
  if (!members) return;  // A constructor is still running. The modules stay unchecked until their next use.
  for (const UnlistedMember& member : *members) refuse_constructed_member(tree, member);
  refuse_variables_within(tree, std::move(never_checked));

  for (const ModuleTree::Entry& entry : tree) {
    if (entry.is_module()) ModuleRecord::of(*entry.module).set_checked();
  }
}

}  // namespace tapeflow::nn
