// The graph into which a C++ function, a branch or a loop body is traced.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <unordered_set>
#include <vector>

#include "lib/core/pool.hpp"
#include "lib/graph/replay.hpp"
#include "lib/trace/early_evaluation.hpp"

namespace tapeflow {

/// Its feeds are its parameters, which are its first nodes, and then one placeholder for each of its `captures`.
class TraceGraph final : public GraphImpl {
 public:
  /// How concrete tensors from outside are captured. Those that cannot have gradients always become constants.
  enum class Kind {
    function,  // For a `tf::Function`. Differentiable tensors and variables are embedded in the graph too.
    body,      // For an op that runs the graph. Those tensors become inputs of the op, so that tapes see them.
    derived,   // For a backward pass whose differentiable inputs are all parameters. Only variables become inputs.
  };

  /// The trace may capture tensors of the current graph, and of the graphs around that.
  explicit TraceGraph(Kind kind);

  /// `example` is the argument for which the code is traced, or an empty handle if none is known, as in a loop body.
  Tensor add_parameter(const TensorSpec& spec, const Tensor& example = {});

  /// The cut (the feeds, fetches and targets of a run) that computes `returned`. Every node so far that changes state
  /// is a target.
  GraphCut cut_for(const Tensors& returned);
  /// The same, for the results of the trace.
  GraphCut finish(const Tensors& returned);
  /// Releases the outer graph and its tensors, and refuses further nodes.
  void close();

  Tensors add_node(const OpCall& call, ListOf<Input> inputs, std::string_view name) override;
  void variable_created(const Tensor& handle) override;
  void guard(std::function<bool()> holds) override;
  bool is_user_graph() const override { return false; }
  bool in_body() const override { return kind_ != Kind::function || (outer_ != nullptr && outer_->in_body()); }
  void require_open() const override;
  void request_compilation() override;
  /// Whether a user's Graph is around this trace, at any depth.
  bool is_in_user_graph() const {
    return outer_ != nullptr && (outer_->is_user_graph() || outer_trace()->is_in_user_graph());
  }

  // These are in trace_graph_values.cpp.
  Tensor evaluate(const Tensor& symbolic) override;
  Tensor specialize(const Tensor& symbolic) override;

  // These are in trace_graph_aliases.cpp.
  Tensors aliases_of(const Tensor& tensor) override;
  /// A number for each argument. Two calls have equal patterns if their differentiable arguments alias each other, and
  /// the captured tensors, in the same way.
  pool::Vector<int64_t> alias_pattern(std::span<const Tensor> arguments) const;
  /// If a function that this trace calls depends on its alias pattern, then so do this trace and those around it.
  void inherit_alias_dependence(const TraceGraph& inner);

  Tensors captures;  // The outer tensors that a call must pass after its arguments.
  Tensors embedded;  // The differentiable tensors and variables from outside that its nodes hold themselves.
  std::vector<Endpoint> results;
  std::vector<std::shared_ptr<const TraceGraph>> inner_traces;  // Its bodies and callees, if traces are checked.
  bool makes_variables = false;

  // The conditions for reusing the trace.
  std::vector<std::function<bool()>> guards;
  std::map<int, Tensor> specialized;        // The values that some feeds must have, by their positions.
  std::map<int, Shape> specialized_shapes;  // Likewise, the shapes of some feeds that have unknown extents.
  bool depends_on_aliases = false;          // Set when a tape watches a tensor that another argument might alias.
  bool uses_outer_graph = false;            // If so, it is valid only inside that graph.

 private:
  Endpoint import(const Tensor& tensor, std::string_view scope, std::string_view name) override;
  bool is_hidden() const override;
  Endpoint add_feed(std::string_view name, const TensorSpec& spec, Role role, const Tensor& example);
  bool note_use_of_outer_graph(const GraphImpl& graph);
  /// The tensor from outside whose values `tensor` has, or an empty handle if there is none.
  Tensor outer_source_of(const Tensor& tensor) const;
  /// Null if the trace was started eagerly, or directly in a Graph.
  TraceGraph* outer_trace() const;

  static const Tensor& eager_counterpart(const Tensor& tensor);

  void run_draws_so_far();
  Tensor compute_initial_value(const Tensor& symbolic);
  Tensor compute_and_specialize(const Tensor& symbolic, Need need);
  Tensor specialize_values_of_feed(int position);
  std::optional<Shape> specialize_shape_of_feed(int position);
  void require_unassigned(Endpoint variable, int before_node) const;
  void require_unassigned(const Tensor& handle) const;

  Kind kind_;
  std::shared_ptr<GraphImpl> outer_;
  uint64_t hidden_below_at_start_;
  std::vector<Endpoint> feeds_;
  Tensors examples_;  // What each feed stands for in the call that is being traced, or an empty handle.
  int num_parameters_ = 0;
  // The ids of captured tensors that may have no node here: those that a tape watched, and those of inner functions.
  std::unordered_set<uint64_t> unimported_captures_;
  int next_draw_to_run_ = 0;  // `run_draws_so_far` has dealt with the nodes before this index.
  bool closed_ = false;
};

/// The position of `at` among the feeds of a trace, which are sorted, if it is one of them.
std::optional<int> position_of_feed(const std::vector<Endpoint>& feeds, Endpoint at);

}  // namespace tapeflow
