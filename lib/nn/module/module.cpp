// Module's functions, most of which are loops over a ModuleTree. For the check of `list_parts`, which most other files
// in this folder serve, start with unlisted_members.hpp.
#include "tapeflow/nn/module.hpp"

#include <algorithm>

#include "lib/core/errors/fail.hpp"
#include "lib/core/scope_exit.hpp"
#include "lib/core/tracking/handle_watch.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/graph/graph_impl.hpp"
#include "lib/nn/module/layer_call.hpp"
#include "lib/nn/module/module_record.hpp"
#include "lib/nn/module/module_status.hpp"
#include "lib/nn/module/module_tree.hpp"
#include "lib/ops/state/host_state.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "tapeflow/context.hpp"

namespace tapeflow::nn {

namespace {

std::string describe_at(const ModuleTree& tree, size_t index) {
  if (index >= tree.size()) return "nothing more";
  return fmt::format("{} \"{}\"", describe(tree[index]), tree[index].path);
}

/// Throws unless `rebuild()` gave the same parts as the original has, with variables of their own.
void check_rebuilt(const ModuleTree& original, const ModuleTree& rebuilt) {
  const ModuleTree::Entry& root = original[0];
  for (size_t i = 0; i < std::max(original.size(), rebuilt.size()); ++i) {
    const std::string wanted = describe_at(original, i);
    const std::string found = describe_at(rebuilt, i);
    if (wanted != found) {
      fail("clone: {} has {} where its rebuild() gave {}; rebuild() must give the same parts", describe(root), wanted,
           found);
    }
    if (original[i].is_variable() && original[i].variable.id() == rebuilt[i].variable.id()) {
      fail("clone: the rebuild() of {} shares the variable \"{}\" with the original; give it a new one", describe(root),
           original[i].path);
    }
  }
}

// Makes reads and assignments happen at once under a Graph, where they would become nodes that no Session runs.
ScopeGuard outside_any_graph() {
  const bool is_building_graph = current_graph() != nullptr && current_graph()->is_user_graph();
  return is_building_graph ? init_scope() : ScopeGuard(nullptr);
}

void check_weights(const Module& module, const std::vector<NamedVariable>& targets, const Tensors& weights) {
  if (weights.size() != targets.size()) {
    fail("set_weights: {} has {} variables, but there are {} tensors; give one for each of its variables()",
         type_name(module), targets.size(), weights.size());
  }
  for (size_t i = 0; i < weights.size(); ++i) {
    const auto& [name, variable] = targets[i];
    if (weights[i].dtype() != variable.dtype() || !weights[i].shape().is_compatible_with(variable.shape())) {
      fail("set_weights: \"{}\" is {}, but tensor {} is {}", name, describe(variable.dtype(), variable.shape()), i,
           describe(weights[i]));
    }
    if (weights[i].is_symbolic() && executing_eagerly()) {
      fail("set_weights: the tensor for \"{}\" is symbolic; give tensors that have values", name);
    }
  }
}

}  // namespace

Module::Module() : status_(std::make_shared<Status>()), identity_(make_watchable_tensor()) {
  ModuleRecord::create_for(*this);
  listen_for_variables(LayerCall::note_variable);
}

Module::Module(Module&& other) noexcept
    : status_(std::move(other.status_)), anchor_(std::move(other.anchor_)), identity_(std::move(other.identity_)) {
  ModuleRecord::transfer(other, *this);
}

Module::~Module() = default;

Module& Module::operator=(Module&& other) noexcept {
  anchor_ = std::move(other.anchor_);
  identity_ = std::move(other.identity_);

  // Both the contents that are overwritten and those that arrive count as changed.
  if (status_ != nullptr) ++status_->revision;
  status_ = std::move(other.status_);
  if (status_ != nullptr) ++status_->revision;

  ModuleRecord::transfer(other, *this);
  return *this;
}

// Every use of a module comes through here, so this is also where a trace notes that it depends on the module.
const std::shared_ptr<Module::Status>& Module::status() const {
  if (status_ == nullptr) fail("{}: the module was moved from; use the one it was moved to", type_name(*this));
  HandleWatch::note_read(identity_);
  if (current_graph() != nullptr) record_->watch_ancestors();
  return status_;
}

Tensor Module::operator()(const Tensor& x) const {
  status();  // Throws for a module that was moved from.
  const LayerCall call(*this);
  return forward(x);
}

Tensor Module::forward(const Tensor& /*x*/) const {
  fail("{}: it cannot be applied to one tensor; override `Tensor forward(const Tensor&) const`", type_name(*this));
}

std::vector<NamedVariable> Module::named_variables() const {
  std::vector<NamedVariable> found;
  for (const ModuleTree::Entry& entry : ModuleTree(*this)) {
    if (entry.is_variable()) found.push_back({.name = entry.path, .variable = entry.variable});
  }
  return found;
}

Variables Module::variables() const {
  Variables found;
  for (NamedVariable& named : named_variables()) found.push_back(std::move(named.variable));
  return found;
}

Variables Module::trainable_variables() const {
  Variables found;
  for (const ModuleTree::Entry& entry : ModuleTree(*this)) {
    if (entry.is_weight() && entry.variable.trainable()) found.push_back(entry.variable);
  }
  return found;
}

void Module::set_trainable(bool trainable) const {
  for (const ModuleTree::Entry& entry : ModuleTree(*this)) {
    if (entry.is_weight() && is_differentiable(entry.variable.dtype())) entry.variable.set_trainable(trainable);
  }
}

Tensors Module::get_weights() const {
  const ScopeGuard at_once = outside_any_graph();
  Tensors weights;
  for (const Variable& variable : variables()) weights.push_back(by_handle(variable).value());
  return weights;
}

void Module::set_weights(const Tensors& weights) const {
  const ScopeGuard at_once = outside_any_graph();
  const std::vector<NamedVariable> targets = named_variables();
  check_weights(*this, targets, weights);
  for (size_t i = 0; i < weights.size(); ++i) by_handle(targets[i].variable).assign(weights[i]);
}

bool Module::training() const {
  const bool now = status()->training;
  record_->refuse_if_left_out();
  if (this_context.tracer != nullptr) {
    this_context.tracer->guard([status = status_, now] { return status->training == now; });
  }
  return now;
}

void Module::set_training(bool training) const {
  for (const ModuleTree::Entry& entry : ModuleTree(*this)) {
    if (!entry.is_module()) continue;
    const std::shared_ptr<Status>& status = entry.module->status_;
    guard_setter("set_training", [status, training] { return status->training == training; });
    status->training = training;
  }
}

ScopeGuard Module::with_training(bool training) const {
  refuse_while_tracing("with_training", "open the guard outside, around the call");
  std::vector<std::pair<std::shared_ptr<Status>, bool>> modes;
  for (const ModuleTree::Entry& entry : ModuleTree(*this)) {
    if (entry.is_module()) modes.emplace_back(entry.module->status_, entry.module->status_->training);
  }
  set_training(training);
  return guard_that_calls([modes = std::move(modes)] {
    for (const auto& [status, was_training] : modes) status->training = was_training;
  });
}

std::unique_ptr<Module> Module::rebuild_module() const {
  fail("clone: {0} cannot be cloned; derive it from tf::nn::Cloneable<{0}> and give it a rebuild()", type_name(*this));
}

std::unique_ptr<Module> Module::clone() const {
  const ScopeGuard at_once = eager_unless_tracing();
  const ModuleTree original(*this);
  std::unique_ptr<Module> copy = rebuild_module();
  const ModuleTree rebuilt(*copy);
  check_rebuilt(original, rebuilt);

  for (size_t i = 0; i < original.size(); ++i) {
    const ModuleTree::Entry& from = original[i];
    const ModuleTree::Entry& to = rebuilt[i];
    if (from.is_module()) {
      to.module->status_->training = from.module->training();
    } else {
      to.variable.assign(from.variable);
      to.variable.set_trainable(from.variable.trainable());
    }
  }
  return copy;
}

}  // namespace tapeflow::nn
