#include "lib/train/reduced_gradients.hpp"

#include "lib/core/replicas.hpp"
#include "lib/ops/extents.hpp"
#include "lib/ops/gradient_sum.hpp"
#include "lib/ops/variable_state.hpp"
#include "lib/trace/call.hpp"
#include "lib/train/step_checks.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow::train {
namespace {

Gradients reduce_now(const std::string& caller, const Gradients& gradients, const Variables& variables) {
  ReplicaGroup* group = replica_group();
  if (group == nullptr) fail("{}: this step was built for replicas, whose scope has ended", caller);
  std::vector<ReplicaGradient> parts;
  for (size_t i = 0; i < variables.size(); ++i) {
    const Gradient& own = gradients[i];
    parts.push_back({own.is_sparse() ? sum_repeated_rows(own.slices()) : own, variables[i].value(), variables[i].id()});
  }
  Gradients reduced = group->reduce(parts);
  check_connected(caller, reduced, variables);
  return reduced;
}

/// Rows can stand for any gradient: all of them for a dense one, and none for one that is unconnected.
IndexedSlices as_rows(const Gradient& gradient, const Variable& variable) {
  if (gradient.is_sparse()) return gradient.slices();
  Shape shape = variable.shape();
  if (gradient.connected()) return {gradient.dense(), range(shape[0]), shape};
  shape.set(0, 0);
  return {zeros(shape, variable.dtype()), zeros({0}, int64), variable.shape()};
}

/// The reduction as one node. Each replica traces on its own, at times when the others do not, so the node's form
/// follows from this replica's gradients alone and leaves room for anything that the others may have.
class Reduction final : public Routine {
 public:
  Reduction(std::string caller, const Gradients& gradients, const Variables& variables)
      : caller_(std::move(caller)), variables_(variables) {
    for (const Gradient& gradient : gradients)
      tensors_in_.push_back(gradient.is_sparse() ? 2 : gradient.connected() ? 1 : 0);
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

  Tensors call(const Tensors& inputs) const override {
    Gradients own(variables_.size());
    const Tensor* next = inputs.data();
    for (size_t i = 0; i < own.size(); next += tensors_in_[i++]) {
      if (tensors_in_[i] == 1) own[i] = next[0];
      if (tensors_in_[i] == 2) own[i] = IndexedSlices{next[0], next[1], variables_[i].shape()};
    }
    check_gradients(caller_, own, variables_);  // Their extents may have been unknown until now.
    const Gradients reduced = reduce_now(caller_, own, variables_);
    Tensors results;
    for (size_t i = 0; i < reduced.size(); ++i) {
      results.push_back(scalar(reduced[i].connected(), boolean));
      if (stays_dense(i)) {
        results.push_back(reduced[i].connected() ? reduced[i].dense() : zeros({}, variables_[i].dtype()));
      } else {
        const IndexedSlices rows = as_rows(reduced[i], variables_[i]);
        results.insert(results.end(), {rows.values, rows.indices});
      }
    }
    return results;
  }

  ReducedGradients read_results(const Tensors& results) const {
    ReducedGradients reduced{Gradients(variables_.size()), Tensors(variables_.size())};
    const Tensor* next = results.data();
    for (size_t i = 0; i < variables_.size(); next += stays_dense(i++) ? 2 : 3) {
      if (!is_floating(variables_[i].dtype())) continue;
      if (tensors_in_[i] == 0) reduced.connected[i] = next[0];
      reduced.gradients[i] =
          stays_dense(i) ? Gradient(next[1]) : IndexedSlices{next[1], next[2], variables_[i].shape()};
    }
    return reduced;
  }

 private:
  bool stays_dense(size_t i) const { return tensors_in_[i] == 1 || variables_[i].rank() == 0; }

  std::string caller_;
  Variables variables_;
  std::vector<int> tensors_in_;  // For each variable: none, a dense gradient, or values and indices.
};

}  // namespace

ReducedGradients reduce_over_replicas(const std::string& caller, const Gradients& gradients,
                                      const Variables& variables) {
  Variables readable;
  for (const Variable& variable : variables) readable.push_back(by_handle(variable));
  if (current_graph() == nullptr) return {reduce_now(caller, gradients, readable)};
  Tensors inputs;
  for (const Gradient& gradient : gradients) {
    if (gradient.connected()) inputs.push_back(values_of(gradient));
    if (gradient.is_sparse()) inputs.push_back(gradient.slices().indices);
  }
  const auto reduction = std::make_shared<Reduction>(caller, gradients, readable);
  return reduction->read_results(call_op(reduction, inputs, reduction->result_specs(), "reduce_gradients"));
}

}  // namespace tapeflow::train
