// Catching a module whose `list_parts` forgets a member, which would silently go untrained and unsaved:
//
//     struct Net : Module { Dense body{8, 8}, head{8, 1}; ... };  // Its list_parts names only `body`.
//     net(x);  // Net: its list_parts leaves out a Dense made at net.cpp:6, ...
//
// C++ cannot enumerate the members of a class, so they are inferred from how objects were made. A module owns:
//
//  1. what its constructor made, as the call stack shows, if that is still in its place (member_search.hpp);
//  2. what was made in, or moved into, the module's own bytes. Only a Cloneable's size is known;
//  3. a variable that its `forward` made and kept.
//
// Anything else may be borrowed, like a teacher network that a student points to, and is never refused.
#pragma once

#include "lib/nn/module/module_tree.hpp"

namespace tapeflow::nn {

/// Throws if a module of the tree leaves out a member. Modules that have passed this check before are skipped.
void refuse_unlisted_members(const ModuleTree& tree);

/// For a `member` that `owner` is known to own. Throws if it has variables that the tree does not mention. Otherwise,
/// any unlisted modules in it are marked, so that they throw if they read their training mode.
void refuse_if_unlisted(const ModuleTree& tree, const Module& owner, const Module& member);

}  // namespace tapeflow::nn
