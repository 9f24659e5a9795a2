// Tracing C++ code, and the function that results. routine.hpp explains how these types relate to the others.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>

#include "lib/dispatch/op_access.hpp"
#include "lib/plan/plan_cache.hpp"
#include "lib/trace/routine.hpp"
#include "lib/trace/trace_graph.hpp"

namespace tapeflow {

class GraphFunction;
using FunctionPointer = std::shared_ptr<const GraphFunction>;

/// A finished trace. `call` replays its nodes as ordinary ops, and `run` runs them as a plan.
class GraphFunction {
 public:
  GraphFunction(std::shared_ptr<const TraceGraph> graph, GraphCut cut);

  Tensors call(const Tensors& inputs) const { return replay(*graph_, cut_, inputs); }
  Tensors run(const Tensors& inputs) const;
  bool has_effects() const { return has_effects_; }

  /// Another function on the same graph.
  FunctionPointer with_cut(GraphCut cut) const { return std::make_shared<GraphFunction>(graph_, std::move(cut)); }
  /// For each feed, whether a replay needs it.
  std::vector<bool> used_feeds() const;

  /// The plan for inputs of these dtypes and shapes. It is made on first use, and cached.
  std::shared_ptr<const GraphPlan> plan_for(std::span<const Tensor> inputs) const;

  /// Gives the results of a plan the lineage that they would have had if the ops had run one by one.
  void pass_lineage_to(std::span<const Tensor> results, std::span<const Tensor> inputs) const;

  const TraceGraph& graph() const { return *graph_; }
  const std::shared_ptr<const TraceGraph>& shared_graph() const { return graph_; }
  const GraphCut& cut() const { return cut_; }
  size_t num_inputs() const { return cut_.feeds.size(); }
  bool changes_state() const { return !cut_.targets.empty(); }
  std::vector<TensorSpec> input_specs() const;
  std::vector<TensorSpec> result_specs() const;

 private:
  /// The parameters, constants and variables to which a gradient could pass from a result.
  std::vector<Endpoint> sources_behind(Endpoint result) const;

  std::shared_ptr<const TraceGraph> graph_;
  GraphCut cut_;
  bool has_effects_ = false;
  std::shared_ptr<PlanCache> plans_ = std::make_shared<PlanCache>();
  mutable std::once_flag sources_are_found_;
  mutable std::vector<std::vector<Endpoint>> sources_of_results_;  // `sources_behind` each result, once it is needed.
};

/// The outcome of `trace`.
struct TraceResult {
  FunctionPointer function;
  Tensors captures;  // A call passes these after its arguments.
};

/// Runs `body` on symbolic parameters with the dtypes and shapes of `specs`, and gives the graph that it built.
/// `examples` is empty, or has the actual argument for each parameter.
TraceResult trace(TraceGraph::Kind kind, const std::vector<TensorSpec>& specs, std::span<const Tensor> examples,
                  const TensorFunction& body);

/// The same for a branch, a loop body or a backward function, whose arguments are not known while it is traced.
TraceResult trace_body(const std::vector<TensorSpec>& specs, const TensorFunction& body);

/// The same for a body whose one trace replaces many calls of the C++ code, as in a loop or `vmap`. As in a traced
/// function, only the first call may create variables. `caller` is for the error.
TraceResult trace_repeated_body(std::string_view caller, const std::vector<TensorSpec>& specs,
                                const TensorFunction& body);

/// Whether `run_functions_eagerly` has turned tracing off. It is defined in function.cpp.
bool functions_run_eagerly();

std::vector<TensorSpec> specs_of(std::span<const Tensor> tensors);

/// Concatenates two lists.
Tensors joined(Tensors first, std::span<const Tensor> second);

}  // namespace tapeflow
