#include "lib/plan/plan_cache.hpp"

#include <algorithm>

#include "lib/ops/state/random_state.hpp"

namespace tapeflow {
namespace {

// One write is likely the loading of other weights. A variable that is written again will probably go on changing.
constexpr int kMostWritesOfConstant = 1;
// This bounds the time spent on planning if many variables change one after another.
constexpr int kMostDrops = 8;
// With fewer frozen values in all there is little to gain, and planning again could cost as much as thousands of calls.
constexpr int64_t kLeastFrozenValues = 256;

/// What the nodes of a cut do with one variable.
struct VariableUse {
  int64_t size = 0;
  bool is_weight = false;         // Whether it is floating and no scalar, unlike a counter, a flag or a learning rate.
  bool is_only_read = true;       // Whether no earlier step of the same run can have changed it when it is read.
  bool is_assigned = false;       // Whether a node that changes state takes the variable itself.
  std::vector<Endpoint> outputs;  // Those that stand for the variable, or are reads of it.
};

using VariableUses = std::map<VariableState*, VariableUse>;

/// Whether a node runs C++ code that may assign to a variable which is not among its inputs, as a custom op can.
bool may_assign_anything(const GraphImpl& graph, const Node& node) {
  if (!node.changes_state() || hands_out_random_keys(*node.op)) return false;
  const auto is_variable = [&](Endpoint at) { return graph.output(at).role != Role::value; };
  return !node.op->has(Trait::stateful) || std::ranges::none_of(node.inputs, is_variable);
}

/// Returns none if a variable is fed, since that could be any of the others.
VariableUses find_variable_uses(const GraphImpl& graph, const GraphCut& cut) {
  const auto is_variable = [&](Endpoint at) { return graph.output(at).role != Role::value; };
  if (std::ranges::any_of(cut.feeds, is_variable)) return {};

  VariableUses uses;
  bool follows_unknown_code = false;
  for (const int index : needed_nodes(graph, cut)) {
    const Node& node = graph.node(index);
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      const Endpoint at = node.inputs[input];
      // The only other variable is the output of an assignment to a RefVariable, which has been counted.
      if (!is_variable(at) || !graph.node(at.node).is_source()) continue;

      const Tensor& handle = graph.output(at).known;
      VariableUse& use = uses[&state_of(handle)];
      const bool is_read = node.op == &kReadVariable || node.reads_value_at(input);
      use.size = handle.size();
      use.is_weight = is_floating(handle.dtype()) && handle.rank() > 0;
      if (!is_read || follows_unknown_code) use.is_only_read = false;
      if (!is_read && node.changes_state()) use.is_assigned = true;
      // A fetch of the variable itself is read at the end of the run.
      if (std::ranges::count(cut.fetches, at) > 0) use.is_only_read = false;

      use.outputs.push_back(at);
      const bool is_fed = std::ranges::count(cut.feeds, Endpoint{index, 0}) > 0;
      if (node.op == &kReadVariable && !is_fed) use.outputs.push_back({index, 0});
    }
    if (may_assign_anything(graph, node)) follows_unknown_code = true;
  }
  return uses;
}

bool is_training_step(const VariableUses& uses) {
  return std::ranges::any_of(uses,
                             [](const auto& entry) { return entry.second.is_assigned && entry.first->trainable; });
}

}  // namespace

std::shared_ptr<const GraphPlan> PlanCache::plan_for(const CacheKey& key, const GraphImpl& graph, const GraphCut& cut,
                                                     std::span<const Tensor> fed) {
  std::shared_ptr<const GraphPlan> plan = plans_.find(key, [](const GraphPlan&) { return true; });
  if (plan != nullptr) return plan;

  std::unique_lock lock(mutex_);
  has_begun_plan_ = true;
  const History history = history_;
  lock.unlock();

  plan = std::make_shared<GraphPlan>(graph, cut, fed, take_frozen_weights(graph, cut, history));

  // If another thread has changed a weight meanwhile, the plan is not cached. It is still valid for this call, which
  // began before the change.
  lock.lock();
  if (history_.drops == history.drops) plans_.add(key, plan);
  return plan;
}

GivenConstants PlanCache::take_frozen_weights(const GraphImpl& graph, const GraphCut& cut, const History& history) {
  if (history.drops >= kMostDrops) return {};
  VariableUses uses = find_variable_uses(graph, cut);
  if (is_training_step(uses)) return {};

  std::erase_if(uses, [&](const auto& entry) {
    const auto& [variable, use] = entry;
    const bool keeps_changing =
        history.writes.contains(variable) && history.writes.at(variable) > kMostWritesOfConstant;
    return !use.is_weight || !use.is_only_read || keeps_changing;
  });
  int64_t all_values = 0;
  int64_t frozen_values = 0;
  for (const auto& [variable, use] : uses) {
    all_values += use.size;
    if (!variable->trainable) frozen_values += use.size;
  }
  if (all_values < kLeastFrozenValues) return {};

  GivenConstants constants;
  for (const auto& [variable, use] : uses) {
    if (variable->trainable) {
      variable->watch_for_freezing(shared_from_this());
    } else if (frozen_values >= kLeastFrozenValues) {
      const Tensor value = variable->snapshot_until_written(shared_from_this());
      for (const Endpoint at : use.outputs) constants[at] = value;
    }
  }
  return constants;
}

void PlanCache::before_change(const VariableState& variable, Change change) {
  const std::lock_guard lock(mutex_);
  if (change == Change::written) ++history_.writes[&variable];
  if (!has_begun_plan_) return;
  has_begun_plan_ = false;
  ++history_.drops;
  plans_.erase_if([](const GraphPlan&) { return true; });
}

}  // namespace tapeflow
