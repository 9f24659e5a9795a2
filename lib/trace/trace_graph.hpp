// The graph into which a C++ function is traced.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <unordered_set>
#include <vector>

#include "lib/core/pool.hpp"
#include "lib/graph/replay.hpp"

namespace tapeflow {

class TraceGraph final : public GraphImpl {
 public:
  /// A function's trace keeps the concrete tensors that it captures. A branch or a loop body takes floating ones and
  /// variables as parameters, so that the tapes that see its op see them too.
  enum class Kind { function, body };

  /// It may capture the tensors of the present graph, and of those around that.
  explicit TraceGraph(Kind kind);

  /// `example` is the argument for which it is traced, if there is only one.
  Tensor add_parameter(const TensorSpec& spec, const Tensor& example = {});

  /// Ends the trace. Its feeds are the parameters and then the captures, and its targets are all its effects.
  GraphCut finish(const Tensors& returned);
  /// Lets go of everything outside, and refuses further nodes.
  void close();

  Tensor evaluate(const Tensor& symbolic) override;
  Tensor specialize(const Tensor& symbolic) override;
  void variable_created(const Tensor& handle) override;
  void guard(std::function<bool()> holds) override;
  Tensors aliases_of(const Tensor& tensor) override;
  bool is_graph() const override { return false; }
  bool in_body() const override { return kind_ == Kind::body || (outer_ != nullptr && outer_->in_body()); }
  void require_open() const override;

  /// For each argument, a number that says which earlier argument or which capture is the same tensor, if any is.
  pool::Vector<int64_t> coincidences(std::span<const Tensor> arguments) const;
  /// Makes this trace, and those around it, depend on the same coincidences as a function that it calls.
  void inherit_coincidences(const TraceGraph& inner);

  Tensors captures;  // The outer tensors that a call must pass after its arguments.
  Tensors frozen;    // The floating tensors and variables that it holds itself.
  std::vector<std::function<bool()>> guards;
  std::map<int, Tensor> specialized;  // Parameters by position, with the only values for which it is right.
  std::vector<std::shared_ptr<const TraceGraph>> parts;  // If traces are checked: its bodies and inner functions.
  std::vector<Endpoint> results;
  bool depends_on_coincidences = false;  // Whether a tape watched a tensor that might be one of several arguments.
  bool makes_variables = false;
  bool uses_outer_graph = false;  // If so it is good in that graph alone.

 private:
  Endpoint import(const Tensor& tensor, std::string_view scope, std::string_view name) override;
  bool is_hidden() const override;
  bool reach_out_to(const GraphImpl& graph);
  static const Tensor& eager_counterpart(const Tensor& tensor);
  TraceGraph* outer_trace() const;
  void require_unassigned(Endpoint variable, int before_node) const;
  void require_unassigned(const Tensor& handle) const;
  void run_draws_so_far();
  Tensor compute(const Tensor& symbolic, bool specializing);

  Kind kind_;
  std::shared_ptr<GraphImpl> outer_;
  uint64_t hidden_at_start_;
  std::vector<Endpoint> feeds_;
  Tensors examples_;  // For each feed.
  int num_parameters_ = 0;
  // The ids of captures that may have no node here: those that a tape watched, and those of inner functions.
  std::unordered_set<uint64_t> unimported_captures_;
  int drawn_until_ = 0;
  bool closed_ = false;
};

}  // namespace tapeflow
