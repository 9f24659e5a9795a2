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

/// What a step does not change, and the replicas must agree on.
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
  Gradients reduced = group->reduce({gradients, variables, shared.frozen_weights, schedule, weight});
  check_connected(caller, reduced, variables);
  return reduced;
}

/// The reduction as one node. Each replica traces on its own, at times when the others do not, so the node's form
/// follows from this replica's gradients alone and leaves room for anything that the others may have.
class Reduction final : public Routine {
 public:
  Reduction(std::string caller, const Gradients& gradients, Variables variables, SharedState shared)
      : caller_(std::move(caller)), variables_(std::move(variables)), shared_(std::move(shared)) {
    for (const Gradient& gradient : gradients) {
      kinds_.push_back(kind_of(gradient));
      has_condition_.push_back(GradientAccess::condition(gradient).defined());
    }
  }

  bool has_effects() const override { return true; }

  /// For each variable: whether its gradient is connected, the values, and their indices unless it stays dense.
  std::vector<TensorSpec> result_specs() const {
    std::vector<TensorSpec> specs;
    for (size_t i = 0; i < variables_.size(); ++i) {
      Shape values = variables_[i].shape();
      if (!stays_dense(i)) values.set(0, kUnknown);
      specs.insert(specs.end(), {{boolean, Shape()}, {variables_[i].dtype(), values}});
      if (!stays_dense(i)) specs.push_back({int64, {kUnknown}});
    }
    return specs;
  }

  /// Takes the values of each connected gradient, then their indices if it is sparse, then its condition if it has one.
  Tensors call(const Tensors& inputs) const override {
    Gradients own(variables_.size());
    auto next = inputs.begin();
    for (size_t i = 0; i < own.size(); ++i) {
      if (kinds_[i] == Kind::unconnected) continue;
      const Tensor& values = *next++;
      own[i] = kinds_[i] == Kind::dense ? Gradient(values) : IndexedSlices{values, *next++, variables_[i].shape()};
      if (has_condition_[i]) own[i] = connected_when(*next++, own[i]);
    }
    check_gradients_fit(caller_, own, variables_);  // Their extents may have been unknown until now.
    const Gradients reduced = reduce_now(caller_, std::move(own), variables_, shared_);
    Tensors results;
    for (size_t i = 0; i < reduced.size(); ++i) {
      results.push_back(scalar(reduced[i].connected(), boolean));
      if (stays_dense(i)) {
        results.push_back(reduced[i].connected() ? reduced[i].dense() : zeros({}, variables_[i].dtype()));
      } else {
        const IndexedSlices rows = as_rows(reduced[i], {variables_[i].dtype(), variables_[i].shape()});
        results.insert(results.end(), {rows.values, rows.indices});
      }
    }
    return results;
  }

  Gradients read_results(const Tensors& results) const {
    Gradients reduced(variables_.size());
    auto next = results.begin();
    for (size_t i = 0; i < variables_.size(); ++i) {
      const Tensor& connected = *next++;
      const Tensor& values = *next++;
      const Gradient gradient =
          stays_dense(i) ? Gradient(values) : IndexedSlices{values, *next++, variables_[i].shape()};
      if (!is_floating(variables_[i].dtype())) continue;
      // Only a run can tell whether other replicas have a gradient that this one may lack.
      const bool may_lack = kinds_[i] == Kind::unconnected || has_condition_[i];
      reduced[i] = may_lack ? connected_when(connected, gradient) : gradient;
    }
    return reduced;
  }

 private:
  enum class Kind { unconnected, dense, sparse };

  static Kind kind_of(const Gradient& gradient) {
    if (!gradient.connected()) return Kind::unconnected;
    return gradient.is_sparse() ? Kind::sparse : Kind::dense;
  }

  bool stays_dense(size_t i) const { return kinds_[i] == Kind::dense || variables_[i].rank() == 0; }

  std::string caller_;
  Variables variables_;
  SharedState shared_;
  std::vector<Kind> kinds_;  // Of this replica's gradients.
  std::vector<bool> has_condition_;
};

Gradients reduce_in_any_mode(const std::string& caller, const Gradients& gradients, const Variables& variables,
                             const SharedState& shared) {
  if (current_graph() == nullptr) return reduce_now(caller, gradients, variables, shared);
  Tensors inputs;
  for (const Gradient& gradient : gradients) {
    if (gradient.connected()) inputs.push_back(values_of(gradient));
    if (gradient.is_sparse()) inputs.push_back(gradient.slices().indices);
    if (const Tensor& condition = GradientAccess::condition(gradient); condition.defined()) inputs.push_back(condition);
  }
  const auto reduction = std::make_shared<Reduction>(caller, gradients, variables, shared);
  return reduction->read_results(call_op(reduction, inputs, reduction->result_specs(), "reduce_gradients"));
}

}  // namespace

Gradients reduce_over_replicas(const std::string& caller, const Gradients& gradients, const Variables& variables,
                               const Variable& schedule) {
  const std::vector<size_t> frozen = find_frozen(variables);
  std::vector<size_t> positions;
  Gradients own;
  Variables moving;
  SharedState shared{schedule};
  for (const size_t i : frozen) {
    const bool is_state = state_of(VariableAccess::handle(variables[i])).is_module_state;
    if (!is_state && is_floating(variables[i].dtype())) shared.frozen_weights.push_back(by_handle(variables[i]));
  }
  for (size_t i = 0; i < variables.size(); ++i) {
    if (std::binary_search(frozen.begin(), frozen.end(), i)) continue;
    positions.push_back(i);
    own.push_back(gradients[i]);
    moving.push_back(by_handle(variables[i]));
  }
  Gradients all(variables.size());
  if (moving.empty()) return all;
  const Gradients reduced = reduce_in_any_mode(caller, own, moving, shared);
  for (size_t i = 0; i < positions.size(); ++i) all[positions[i]] = reduced[i];
  return all;
}

}  // namespace tapeflow::train
