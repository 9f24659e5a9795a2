#include "lib/nn/module/layer_call.hpp"

#include "lib/nn/module/module_tree.hpp"
#include "lib/nn/module/unlisted_members.hpp"

namespace tapeflow::nn {
namespace {

// LayerCall is the only kind of ActiveLayer.
const LayerCall* innermost_call() { return static_cast<const LayerCall*>(OriginScope::innermost_layer()); }
const LayerCall* outermost_call() { return static_cast<const LayerCall*>(OriginScope::outermost_layer()); }

/// Whether a module that `caller` applies is its member, although the caller's own check could not tell: either it was
/// made later, as in a `std::optional`, or the caller might have given it away.
bool turns_out_to_be_member(const Module& applied, const Module& caller) {
  return ModuleRecord::of(caller).contains(&applied) || ModuleRecord::of(applied).is_suspected_member_of(caller);
}

}  // namespace

void LayerCall::check_members(const Module& module) {
  const LayerCall* caller = innermost_call();
  if (caller != nullptr && turns_out_to_be_member(module, caller->module_)) {
    // The member may be listed anywhere in the model, not only by its owner.
    const ModuleTree model = ModuleTree::unchecked(outermost_call()->module_);
    refuse_if_unlisted(model, caller->module_, module);
  }
  refuse_unlisted_members(ModuleTree::unchecked(module));
}

void LayerCall::note_variable(const ConstructionPointer& made) {
  if (const LayerCall* call = innermost_call()) call->new_variables_.push_back(made);
}

void LayerCall::record_new_variables() const {
  if (!ModuleRecord::was_moved_from(module_)) ModuleRecord::of(module_).add_lazy_variables(new_variables_);
}

std::string LayerCall::path() const {
  // Parts may have been added or moved since the model was last listed.
  const LayerCall& outermost = *outermost_call();
  if (!outermost.has_refreshed_paths_) {
    outermost.has_refreshed_paths_ = true;  // Set first, since an error in the listing asks for the path again.
    ModuleTree::refresh_paths(outermost.module_);
  }
  return ModuleRecord::of(module_).path();
}

}  // namespace tapeflow::nn
