// The plan for a part of a graph, as Sessions and traced functions run it.
#pragma once

#include <map>
#include <span>

#include "lib/core/pool.hpp"
#include "lib/graph/replay.hpp"
#include "lib/ops/train/batch_weight.hpp"
#include "lib/plan/lower.hpp"
#include "lib/plan/plan.hpp"
#include "lib/plan/summed_results.hpp"

namespace tapeflow {

/// Lowers and optimises the graph. For data-parallel training, it also copies the batch weights of a run's inputs
/// (lib/ops/train/batch_weight.hpp) to its results.
class GraphPlan {
 public:
  /// For arguments with the dtypes and shapes of `fed`. The graph must outlive the plan.
  GraphPlan(const GraphImpl& graph, const GraphCut& cut, std::span<const Tensor> fed, const GivenConstants& given = {});

  /// Any number of threads may run it at once. No tape sees its ops, and it takes memory from the pool alone.
  pool::Vector<Tensor> run(std::span<const Tensor> arguments) const {
    return batch_weights_are_followed() ? run_with_batch_weights(arguments) : plan_.run(arguments);
  }

 private:
  GraphPlan(Program lowered, const GraphImpl& graph, const GraphCut& cut);

  pool::Vector<Tensor> run_with_batch_weights(std::span<const Tensor> arguments) const;
  BatchWeight weight_of_result(size_t position, std::span<const Tensor> arguments) const;

  BatchWeight constants_weight_;
  std::map<size_t, UnsummedSources> summed_results_;  // Found before the passes run, so it must come before `plan_`.
  Plan plan_;
};

}  // namespace tapeflow
