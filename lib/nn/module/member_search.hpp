// Finding what the constructors of some modules made, and what has become of it.
#pragma once

#include <optional>
#include <vector>

#include "lib/nn/module/module_record.hpp"
#include "lib/nn/module/module_tree.hpp"

namespace tapeflow::nn {

/// Something that a module's constructor made, that seems to be in its place still, and that the tree does not mention.
struct UnlistedMember {
  const ModuleRecord* owner;
  ConstructionPointer made;
  const Module* module = nullptr;  // Null for a variable.
  std::string variable_name = {};
  /// Whether it may have left with the pointer or the container that held it, which nothing would show.
  bool is_doubtful = false;
};

/// The owners must have entries in the log. Gives nothing while one's constructor runs, whose locals are alive too.
std::optional<std::vector<UnlistedMember>> find_unlisted_members(const ModuleTree& tree,
                                                                 const std::vector<const ModuleRecord*>& owners);

/// Whether the object at that address is a static one, other than the owner or a part of it.
bool is_other_static(const void* address, const Module& owner);

}  // namespace tapeflow::nn
