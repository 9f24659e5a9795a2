// Finding the members that a module's constructor made and that its `list_parts` does not mention. This is rule 1 of
// unlisted_members.hpp, which turns the findings into errors.
//
//     Net() { blocks.push_back(std::make_unique<Dense>(8, 8)); }  // Found, unless list_parts names blocks[0].
//     Net(const Dense& teacher) : teacher(&teacher) {}            // Not found: the constructor did not make it.
//
// Every variable and module is logged when it is made, with its address and call stack (constructions.hpp). The Module
// base is constructed before the members, so the entries of a module's members follow its own, and have its constructor
// on their stacks. The search reads those entries, and then asks of each whether the object is still where it was put:
// the program may since have moved it out, swapped it or assigned to it.
#pragma once

#include <optional>
#include <vector>

#include "lib/nn/module/module_record.hpp"
#include "lib/nn/module/module_tree.hpp"

namespace tapeflow::nn {

/// A module or variable that `owner`'s constructor made, that still seems to be its member, and that is not listed.
struct UnlistedMember {
  const ModuleRecord* owner;
  ConstructionPointer made;
  const Module* module = nullptr;  // Null for a variable.
  std::string variable_name = {};
  /// Whether the owner may have given it away. Moving a `unique_ptr` or a vector does not touch the objects in it, so
  /// they would seem to be in their places still.
  bool may_have_left = false;
};

/// The members of `owners` that `tree` does not mention. Each owner must have a `construction()`. Gives nothing if it
/// is too early to tell: while an owner's constructor is running, its local variables look like members.
std::optional<std::vector<UnlistedMember>> find_unlisted_members(const ModuleTree& tree,
                                                                 const std::vector<const ModuleRecord*>& owners);

/// Whether the address is in a static object that does not also contain `owner`. A constructor may happen to be the
/// first user of a function's static variable, which does not make that variable a member.
bool is_in_unrelated_static(const void* address, const Module& owner);

}  // namespace tapeflow::nn
