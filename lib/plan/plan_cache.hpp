// The plans of one trace or Session. They take frozen weights for constants, and are dropped when one of those changes.
// docs/internals/plans.md gives the rules and their reasons.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "lib/ops/state/variable_state.hpp"
#include "lib/plan/graph_plan.hpp"
#include "lib/plan/lru_cache.hpp"

namespace tapeflow {

/// It is thread-safe, and must be owned by a shared pointer.
class PlanCache final : public VariableWatcher, public std::enable_shared_from_this<PlanCache> {
 public:
  /// `key` stands for the cut, and for the dtypes and shapes of `fed`. The graph must be the same in every call.
  std::shared_ptr<const GraphPlan> plan_for(const CacheKey& key, const GraphImpl& graph, const GraphCut& cut,
                                            std::span<const Tensor> fed);

  void before_change(const VariableState& variable, Change change) override;

 private:
  struct History {
    int drops = 0;                               // How often a change has dropped the plans.
    std::map<const VariableState*, int> writes;  // How often each variable was written after plans had taken its value.
  };

  GivenConstants take_frozen_weights(const GraphImpl& graph, const GraphCut& cut, const History& history);

  LruCache<GraphPlan> plans_;

  std::mutex mutex_;  // It guards the members below. No variable is locked while it is held.
  History history_;
  bool has_begun_plan_ = false;  // Since the last drop.
};

}  // namespace tapeflow
