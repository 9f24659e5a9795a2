#include "tapeflow/nn/module.hpp"

#include <algorithm>
#include <atomic>

#include "lib/core/errors/fail.hpp"
#include "lib/core/tracking/handle_watch.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/graph/graph_impl.hpp"
#include "lib/nn/module/layer_call.hpp"
#include "lib/nn/module/module_record.hpp"
#include "lib/nn/module/module_tree.hpp"
#include "lib/ops/state/host_state.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "tapeflow/context.hpp"

namespace tapeflow::nn {

struct Module::Status {
  std::atomic<bool> training{true};
  std::atomic<uint64_t> revision{0};  // Goes up when a call through the same name would reach other layers.
};

namespace {

std::string describe_at(const ModuleTree& tree, size_t index) {
  if (index >= tree.size()) return "nothing more";
  return fmt::format("{} \"{}\"", describe(tree[index]), tree[index].path);
}

void check_rebuilt(const ModuleTree& original, const ModuleTree& rebuilt) {
  for (size_t i = 0; i < std::max(original.size(), rebuilt.size()); ++i) {
    if (describe_at(original, i) != describe_at(rebuilt, i)) {
      fail("clone: {} has {} where its rebuild() gave {}; rebuild() must give the same parts", describe(original[0]),
           describe_at(original, i), describe_at(rebuilt, i));
    }
    if (original[i].module == nullptr && original[i].variable.id() == rebuilt[i].variable.id()) {
      fail("clone: the rebuild() of {} shares the variable \"{}\" with the original; give it a new one",
           describe(original[0]), original[i].path);
    }
  }
}

// A Graph would take reads and assignments as nodes, which nobody runs.
ScopeGuard outside_any_graph() {
  return current_graph() != nullptr && current_graph()->is_graph() ? init_scope() : ScopeGuard(nullptr);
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

Module::Module() : status_(std::make_shared<Status>()), identity_(new_identity()) {
  ModuleRecord::make(*this);
  listen_for_variables(LayerCall::note_variable);
}

Module::Module(Module&& other) noexcept
    : status_(std::move(other.status_)), anchor_(std::move(other.anchor_)), identity_(std::move(other.identity_)) {
  ModuleRecord::move(other, *this);
}

Module::~Module() = default;

Module& Module::operator=(Module&& other) noexcept {
  anchor_ = std::move(other.anchor_);
  identity_ = std::move(other.identity_);
  if (status_ != nullptr) ++status_->revision;
  status_ = std::move(other.status_);
  if (status_ != nullptr) ++status_->revision;
  ModuleRecord::move(other, *this);
  return *this;
}

std::function<bool()> ModuleTree::watch_for_changes() const {
  std::vector<std::pair<std::shared_ptr<const Module::Status>, uint64_t>> revisions;
  for (const Entry& entry : entries_) {
    if (entry.module != nullptr) revisions.emplace_back(entry.module->status(), entry.module->status()->revision);
  }
  return [revisions] {
    const auto changed = [](const auto& seen) { return seen.first->revision != seen.second; };
    return std::any_of(revisions.begin(), revisions.end(), changed);
  };
}

const std::shared_ptr<Module::Status>& Module::status() const {
  if (status_ == nullptr) fail("{}: the module was moved from; use the one it was moved to", type_name(*this));
  HandleWatch::note_read(identity_);
  if (current_graph() != nullptr) record_->watch_owners();
  return status_;
}

Tensor Module::operator()(const Tensor& x) const {
  status();  // Refuses a module that was moved from.
  const LayerCall call(*this);
  return forward(x);
}

Tensor Module::forward(const Tensor& /*x*/) const {
  fail("{}: it cannot be applied to one tensor; override `Tensor forward(const Tensor&) const`", type_name(*this));
}

std::vector<NamedVariable> Module::named_variables() const {
  std::vector<NamedVariable> found;
  for (const ModuleTree::Entry& entry : ModuleTree(*this)) {
    if (entry.module == nullptr) found.push_back({entry.path, entry.variable});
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
    if (entry.module == nullptr && !entry.is_state && entry.variable.trainable()) found.push_back(entry.variable);
  }
  return found;
}

void Module::set_trainable(bool trainable) const {
  for (const ModuleTree::Entry& entry : ModuleTree(*this)) {
    const bool is_weight = entry.module == nullptr && !entry.is_state && is_differentiable(entry.variable.dtype());
    if (is_weight) entry.variable.set_trainable(trainable);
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
  record_->require_mode_is_followed();
  if (this_context.tracer != nullptr) {
    this_context.tracer->guard([status = status_, now] { return status->training == now; });
  }
  return now;
}

void Module::set_training(bool training) const {
  for (const ModuleTree::Entry& entry : ModuleTree(*this)) {
    if (entry.module == nullptr) continue;
    guard_setter("set_training", [status = entry.module->status_, training] { return status->training == training; });
    entry.module->status_->training = training;
  }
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
    if (original[i].module != nullptr) {
      rebuilt[i].module->status_->training = original[i].module->training();
    } else {
      rebuilt[i].variable.assign(original[i].variable);
      rebuilt[i].variable.set_trainable(original[i].variable.trainable());
    }
  }
  return copy;
}

Module& Sequential::add(std::unique_ptr<Module> layer) {
  if (layer == nullptr) fail("Sequential: the layer to add is null");
  ++status()->revision;
  identity_ = new_identity();
  return *layers_.emplace_back(std::move(layer));
}

const Module& Sequential::operator[](int64_t position) const {
  HandleWatch::note_read(identity_);
  const auto count = static_cast<int64_t>(size());
  if (position < -count || position >= count) fail("Sequential: there is no layer {} among {}", position, count);
  return *layers_[position < 0 ? position + count : position];
}

void Sequential::list_parts(Parts& parts) const {
  for (size_t i = 0; i < size(); ++i) parts.add(std::to_string(i), *layers_[i]);
}

Tensor Sequential::forward(const Tensor& x) const {
  Tensor result = x;
  for (const auto& layer : layers_) result = (*layer)(result);
  return result;
}

Sequential Sequential::rebuild() const {
  Sequential fresh;
  for (const auto& layer : layers_) fresh.add(layer->rebuild_module());
  return fresh;
}

}  // namespace tapeflow::nn
