// Refusing a module whose list_parts leaves out a member, which would go untrained and unsaved.
#pragma once

#include "lib/nn/module/module_tree.hpp"

namespace tapeflow::nn {

/// Checks each module of the tree that has not been checked before.
void refuse_unlisted_members(const ModuleTree& tree);

/// Throws if `member`, which `owner` is known to own, has variables that the tree lacks.
void refuse_if_unlisted(const ModuleTree& tree, const Module& owner, const Module& member);

}  // namespace tapeflow::nn
