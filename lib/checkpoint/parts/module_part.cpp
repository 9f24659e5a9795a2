// The part for a module. While the module lives, its variables are listed afresh for each save, so that later layers
// are included. Afterwards the part gives the variables that it had when it was added, unless those are incomplete:
//
//     { Sequential model{Dense(4, 4)}; checkpoint.add("model", model); model.add(Dense(4, 1)); }
//     checkpoint.save(path);  // Throws: the second layer is lost.
#include <functional>
#include <vector>

#include "lib/checkpoint/parts/destruction.hpp"
#include "lib/checkpoint/parts/handle_part.hpp"
#include "lib/nn/module/module_tree.hpp"

namespace tapeflow::detail {
namespace {

class ModulePart final : public CheckpointPart {
 public:
  ModulePart(std::string name, const nn::Module& module)
      : name_(std::move(name)),
        follower_(module, kStackOfDestruction),
        has_changed_(nn::ModuleTree(module).watch_for_changes()) {
    for (const auto& [path, variable] : module.named_variables()) {
      as_added_.emplace_back(name_ + "/" + path, variable, Follower<Variable>());
    }
  }

  void collect(ContentsCollector& collector) const override {
    if (const nn::Module* module = follower_.find()) {
      for (const auto& [path, variable] : module->named_variables()) collector.add_object(name_ + "/" + path, variable);
      for (const VariablePart& variable : as_added_) variable.note_if_dropped(collector);
      return;
    }

    if (has_changed_()) fail_changed_and_destroyed(name_);
    if (may_have_been_replaced()) collector.note_possibly_replaced(name_);
    for (const VariablePart& variable : as_added_) variable.collect(collector);
  }

  void adopt_temporary() override {
    is_temporary_ = true;
    for (VariablePart& variable : as_added_) variable.adopt_temporary();
  }

  void detach_earlier_parts(CheckpointParts earlier) const override { detach_parts_from_object(earlier, follower_); }

  void detach_if_reassigned(const Anchor& anchor) override {
    if (follower_.starts_at_reassigned(anchor)) follower_ = {};
  }

 private:
  // A destroyed Variable may have been only a copy, but a module cannot be copied, so live handles to its variables do
  // not show that it is still in use. Only a local module that went out of scope is known not to have been replaced.
  bool may_have_been_replaced() const {
    if (is_temporary_ || follower_.follows_nothing()) return false;
    const Fate fate = follower_.follow();
    return !fate.ended_on_stack || cause_of_destruction(fate) != DestructionCause::out_of_scope;
  }

  std::string name_;
  Follower<nn::Module> follower_;
  bool is_temporary_ = false;
  std::function<bool()> has_changed_;
  std::vector<VariablePart> as_added_;  // The fallback for when the module is gone.
};

}  // namespace

std::shared_ptr<CheckpointPart> make_part(const std::string& name, const nn::Module& module) {
  return std::make_shared<ModulePart>(name, module);
}

}  // namespace tapeflow::detail
