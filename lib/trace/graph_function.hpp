// A traced function that can be replayed through ops, or run as a plan.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_set>

#include "lib/dispatch/op_access.hpp"
#include "lib/plan/plan.hpp"
#include "lib/trace/recent.hpp"
#include "lib/trace/trace_graph.hpp"

namespace tapeflow {

/// A function that a Call op runs.
class Routine : public Subgraph {
 public:
  /// A faster way to call it, for when no tape needs to see its ops.
  virtual Tensors run(const Tensors& inputs) const { return call(inputs); }
  /// Calls it under tapes that watch the inputs at those positions.
  virtual Tensors call_watched(const Tensors& inputs, const std::vector<int>& /*watched*/) const {
    return call(inputs);
  }
  /// Whether it reaches an input by itself, having captured it, and ignores what is passed there.
  virtual bool holds(size_t /*input*/) const { return false; }
  /// Whether it may gather rows of an input, whose gradient is then sparse.
  virtual bool may_gather_rows(size_t /*input*/) const { return false; }
  /// A hash of what it does that no graph shows, such as the ops of C++ code that ran eagerly.
  virtual uint64_t fingerprint() const { return 0; }
};

class GraphFunction final : public Routine {
 public:
  GraphFunction(std::shared_ptr<const TraceGraph> graph, GraphCut cut);

  Tensors call(const Tensors& inputs) const override { return replay(*graph_, cut_, inputs); }
  Tensors run(const Tensors& inputs) const override;
  bool has_effects() const override { return has_effects_; }
  bool may_gather_rows(size_t input) const override;

  /// The plan for inputs of these shapes.
  std::shared_ptr<const Plan> plan_for(std::span<const Tensor> inputs) const;

  /// Gives the results of a plan the lineage that they would have had from its ops.
  void pass_lineage_to(std::span<const Tensor> results, std::span<const Tensor> inputs) const;

  const TraceGraph& graph() const { return *graph_; }
  const std::shared_ptr<const TraceGraph>& shared_graph() const { return graph_; }
  size_t num_inputs() const { return cut_.feeds.size(); }
  bool changes_state() const { return !cut_.targets.empty(); }
  std::vector<TensorSpec> result_specs() const;

 private:
  void note_gathers(const Node& node);
  /// The parameters, constants and variables to which a gradient could pass from a result.
  std::vector<Endpoint> sources_behind(Endpoint result) const;

  std::shared_ptr<const TraceGraph> graph_;
  GraphCut cut_;
  bool has_effects_ = false;
  std::unordered_set<int> gathered_nodes_;
  mutable Recent<Plan> plans_;
  mutable std::once_flag sources_are_found_;
  mutable std::vector<std::vector<Endpoint>> sources_of_results_;
};

struct Traced {
  std::shared_ptr<const GraphFunction> function;
  Tensors captures;  // A call passes these after its arguments.
};

using TensorFunction = std::function<Tensors(const Tensors&)>;

/// Runs `body` on parameters like `specs`. `examples` is empty, or has the argument for each.
Traced trace(TraceGraph::Kind kind, const std::vector<TensorSpec>& specs, std::span<const Tensor> examples,
             const TensorFunction& body);

std::vector<TensorSpec> specs_of(std::span<const Tensor> tensors);

/// Puts a snapshot in place of each RefVariable's tensor.
Tensors as_values(Tensors tensors);

/// One list after the other.
Tensors joined(Tensors first, std::span<const Tensor> second);

}  // namespace tapeflow
