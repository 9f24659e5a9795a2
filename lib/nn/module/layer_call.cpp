#include "lib/nn/module/layer_call.hpp"

#include "lib/nn/module/module_tree.hpp"
#include "lib/nn/module/unlisted_members.hpp"

namespace tapeflow::nn {
namespace {

const LayerCall* as_call(const ActiveLayer* layer) { return static_cast<const LayerCall*>(layer); }

}  // namespace

void LayerCall::check(const Module& module) {
  // A member that was made late, as in a std::optional, was not there when its owner was checked.
  const LayerCall* caller = as_call(OriginScope::innermost_layer());
  if (caller != nullptr && (ModuleRecord::of(caller->module_).spans(&caller->module_, &module) ||
                            ModuleRecord::of(module).is_suspected_member_of(caller->module_))) {
    refuse_if_unlisted(ModuleTree::unchecked(as_call(OriginScope::outermost_layer())->module_), caller->module_,
                       module);
  }
  refuse_unlisted_members(ModuleTree::unchecked(module));
}

void LayerCall::note_variable(const ConstructionPointer& made) {
  if (const LayerCall* call = as_call(OriginScope::innermost_layer())) call->made_variables_.push_back(made);
}

void LayerCall::report_variables() const {
  if (ModuleRecord::has_one(module_)) ModuleRecord::of(module_).add_made_while_applied(made_variables_);
}

std::string LayerCall::path() const {
  // Parts may have been added or moved since the model was last listed.
  const LayerCall& model = *as_call(OriginScope::outermost_layer());
  if (!std::exchange(model.has_named_parts_, true)) ModuleTree::unchecked(model.module_);
  return ModuleRecord::of(module_).path();
}

}  // namespace tapeflow::nn
