#include "lib/optimize/replicas/reduced_gradients.hpp"

#include <algorithm>

#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/gradient_sum.hpp"
#include "lib/optimize/frozen.hpp"
#include "lib/optimize/replicas/replica_group.hpp"
#include "lib/optimize/step_checks.hpp"
#include "lib/trace/call.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow::train {
namespace {

/// State that gets no gradient, but that the replicas must agree on all the same.
struct SharedState {
  Variable schedule;
  Variables frozen_weights = {};
};

Gradients reduce_now(const std::string& caller, Gradients gradients, const Variables& variables,
                     const SharedState& shared) {
  ReplicaGroup* group = replica_group();
  if (group == nullptr) fail("{}: this step was built for replicas, whose scope has ended", caller);

  const GradientWeight weight = group->weigh(gradients);
  for (Gradient& gradient : gradients) make_rows_distinct(gradient);
  const Tensor schedule = shared.schedule.defined() ? shared.schedule.value() : Tensor();
  Gradients reduced = group->reduce({.gradients = gradients,
                                     .variables = variables,
                                     .frozen_weights = shared.frozen_weights,
                                     .schedule = schedule,
                                     .weight = weight});
  check_connected(caller, reduced, variables);
  return reduced;
}

enum class GradientKind { unconnected, dense, sparse };

GradientKind kind_of(const Gradient& gradient) {
  if (!gradient.connected()) return GradientKind::unconnected;
  return gradient.is_sparse() ? GradientKind::sparse : GradientKind::dense;
}

/// Hands out the tensors of a list one after another.
class TensorReader {
 public:
  explicit TensorReader(const Tensors& tensors) : tensors_(tensors) {}

  const Tensor& next() { return tensors_[position_++]; }

 private:
  const Tensors& tensors_;
  size_t position_ = 0;
};

/// The reduction as one node of a graph or trace. A node has only tensors for inputs and results, so gradients are
/// flattened. For each variable in turn:
///
///     inputs:  the values if its gradient is connected, the indices if it is sparse, the condition if it has one
///     results: whether any replica had a gradient, the values, and the indices unless the result is dense
///
/// Replicas trace at different times and cannot communicate while tracing. So this layout follows from this replica's
/// own gradients, and leaves room for whatever the others may send. A sparse result, as rows with indices, can
/// represent a gradient of any kind.
class ReductionNode final : public Routine {
 public:
  ReductionNode(std::string caller, const Gradients& gradients, Variables variables, SharedState shared)
      : caller_(std::move(caller)), variables_(std::move(variables)), shared_(std::move(shared)) {
    for (const Gradient& gradient : gradients) {
      forms_.push_back({.kind = kind_of(gradient), .has_condition = GradientAccess::condition(gradient).defined()});
    }
  }

  bool has_effects() const override { return true; }

  static Tensors flatten_inputs(const Gradients& gradients) {
    Tensors inputs;
    for (const Gradient& gradient : gradients) {
      const Tensor& condition = GradientAccess::condition(gradient);
      if (gradient.connected()) inputs.push_back(values_of(gradient));
      if (gradient.is_sparse()) inputs.push_back(gradient.slices().indices);
      if (condition.defined()) inputs.push_back(condition);
    }
    return inputs;
  }

  std::vector<TensorSpec> result_specs() const {
    std::vector<TensorSpec> specs;
    for (size_t i = 0; i < variables_.size(); ++i) {
      const Variable& variable = variables_[i];
      specs.push_back({boolean, Shape()});
      if (has_dense_result(i)) {
        specs.push_back({variable.dtype(), variable.shape()});
      } else {
        Shape rows = variable.shape();
        rows.set(0, kUnknown);
        specs.push_back({variable.dtype(), rows});
        specs.push_back({int64, {kUnknown}});
      }
    }
    return specs;
  }

  Tensors call(const Tensors& inputs) const override {
    Gradients own = read_inputs(inputs);
    check_gradients_fit(caller_, own, variables_);  // Their extents may have been unknown until now.
    return flatten_results(reduce_now(caller_, std::move(own), variables_, shared_));
  }

  Gradients read_results(const Tensors& results) const {
    Gradients reduced(variables_.size());
    TensorReader reader(results);
    for (size_t i = 0; i < variables_.size(); ++i) {
      const Tensor& is_connected = reader.next();
      const GradientKind kind = has_dense_result(i) ? GradientKind::dense : GradientKind::sparse;
      const Gradient gradient = read_gradient(reader, kind, variables_[i]);
      if (!is_differentiable(variables_[i].dtype())) continue;

      // If this replica may lack the gradient, only a run can tell whether another has one.
      const bool may_lack = forms_[i].kind == GradientKind::unconnected || forms_[i].has_condition;
      reduced[i] = may_lack ? connected_when(is_connected, gradient) : gradient;
    }
    return reduced;
  }

 private:
  /// What was known of one of this replica's gradients when the node was made.
  struct GradientForm {
    GradientKind kind;
    bool has_condition;
  };

  // A sum with a dense term is dense, and a scalar has no rows.
  bool has_dense_result(size_t i) const { return forms_[i].kind == GradientKind::dense || variables_[i].rank() == 0; }

  static Gradient read_gradient(TensorReader& reader, GradientKind kind, const Variable& variable) {
    if (kind == GradientKind::unconnected) return {};
    const Tensor& values = reader.next();
    if (kind == GradientKind::dense) return values;
    const Tensor& indices = reader.next();
    return IndexedSlices{.values = values, .indices = indices, .dense_shape = variable.shape()};
  }

  Gradients read_inputs(const Tensors& inputs) const {
    Gradients gradients(variables_.size());
    TensorReader reader(inputs);
    for (size_t i = 0; i < variables_.size(); ++i) {
      const GradientForm& form = forms_[i];
      if (form.kind == GradientKind::unconnected) continue;
      gradients[i] = read_gradient(reader, form.kind, variables_[i]);
      if (form.has_condition) gradients[i] = connected_when(reader.next(), gradients[i]);
    }
    return gradients;
  }

  Tensors flatten_results(const Gradients& reduced) const {
    Tensors results;
    for (size_t i = 0; i < reduced.size(); ++i) {
      const Gradient& gradient = reduced[i];
      const Variable& variable = variables_[i];
      results.push_back(scalar(gradient.connected(), boolean));
      if (has_dense_result(i)) {
        results.push_back(gradient.connected() ? gradient.dense() : zeros({}, variable.dtype()));
      } else {
        const IndexedSlices rows = as_rows(gradient, {variable.dtype(), variable.shape()});
        results.push_back(rows.values);
        results.push_back(rows.indices);
      }
    }
    return results;
  }

  std::string caller_;
  Variables variables_;
  SharedState shared_;
  std::vector<GradientForm> forms_;
};

Gradients reduce_in_any_mode(const std::string& caller, const Gradients& gradients, const Variables& variables,
                             const SharedState& shared) {
  if (current_graph() == nullptr) return reduce_now(caller, gradients, variables, shared);

  const Tensors inputs = ReductionNode::flatten_inputs(gradients);
  const auto node = std::make_shared<ReductionNode>(caller, gradients, variables, shared);
  const Tensors results = call_op(node, inputs, node->result_specs(), "reduce_gradients");
  return node->read_results(results);
}

// Each replica may have its own values in a module's state, such as BatchNorm's statistics, but not in a weight.
bool is_weight(const Variable& variable) {
  return !state_of(VariableAccess::handle(variable)).is_module_state && is_differentiable(variable.dtype());
}

}  // namespace

Gradients reduce_over_replicas(const std::string& caller, const Gradients& gradients, const Variables& variables,
                               const Variable& schedule) {
  const std::vector<size_t> frozen = find_frozen(variables);
  SharedState shared{.schedule = schedule};
  std::vector<size_t> trained_positions;
  Gradients trained_gradients;
  Variables trained_variables;
  for (size_t i = 0; i < variables.size(); ++i) {
    if (!std::ranges::binary_search(frozen, i)) {
      trained_positions.push_back(i);
      trained_gradients.push_back(gradients[i]);
      trained_variables.push_back(by_handle(variables[i]));
    } else if (is_weight(variables[i])) {
      shared.frozen_weights.push_back(by_handle(variables[i]));
    }
  }

  Gradients all(variables.size());
  if (trained_variables.empty()) return all;
  const Gradients reduced = reduce_in_any_mode(caller, trained_gradients, trained_variables, shared);
  for (size_t i = 0; i < reduced.size(); ++i) all[trained_positions[i]] = reduced[i];
  return all;
}

}  // namespace tapeflow::train
