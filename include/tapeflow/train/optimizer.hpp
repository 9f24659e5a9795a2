// What all optimizers share, and the base of a new one.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/graph/gradients.hpp"
#include "tapeflow/train/schedule.hpp"
#include "tapeflow/variable.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::train {

namespace detail {
class OptimizerState;
class OptimizerStep;
}  // namespace detail

/// Code that computes a loss. (A Tensor can be called too, to index it.)
template <class F>
concept LossFunction = std::convertible_to<std::invoke_result_t<F&>, Tensor> && !std::convertible_to<F, Tensor>;

/// Changes a step's gradients, as by clipping, after replicas have summed them. It gives one for each that it gets.
using GradientTransform = std::function<Gradients(const Gradients&)>;

/// What `compute_gradients` gives.
using GradientsAndVariables = std::vector<std::pair<Gradient, Variable>>;

/// The options of `apply_gradients`.
struct ApplyOptions {
  Variable global_step = {};         ///< An integer scalar that goes up by one after all updates.
  std::string name = {};             ///< The name scope of the new nodes; by default the optimizer's name.
  GradientTransform transform = {};  ///< Applied before the updates.
};

/// The options of `minimize` for a function.
struct StepOptions {
  Variable global_step = {};         ///< An integer scalar that goes up by one after all updates.
  Tensor grad_loss = {};             ///< The gradient of the loss, in place of ones.
  GradientTransform transform = {};  ///< Applied before the updates.
};

/// What the gradients of a symbolic loss wait for before they are used.
enum class GateGradients {
  none,   ///< Nothing.
  op,     ///< The other gradients of the same node.
  graph,  ///< All other gradients.
};

/// Some variables, or by default a graph's trainable ones. A `Variables` that is empty stays empty.
class VariableChoice {
 public:
  /// The default, or just these.
  VariableChoice() = default;
  VariableChoice(Variables variables) : chosen_(std::move(variables)) {}
  VariableChoice(std::initializer_list<Variable> variables) : chosen_(variables) {}

  /// The choice for a graph.
  Variables in(const Graph& graph) const;

 private:
  std::optional<Variables> chosen_;
};

/// The options of `compute_gradients` for a symbolic loss.
struct ComputeOptions {
  VariableChoice var_list = {};                                     ///< What to differentiate by.
  GateGradients gate_gradients = GateGradients::op;                 ///< What gradients wait for.
  AggregationMethod aggregation_method = AggregationMethod::add_n;  ///< How several terms are summed.
  bool colocate_gradients_with_ops = false;  ///< Whether gradient nodes take their forward node's device.
  Tensor grad_loss = {};                     ///< The gradient of the loss, in place of ones.
};

/// The options of `minimize` for a symbolic loss: those of `compute_gradients` and of `apply_gradients`.
struct MinimizeOptions {
  Variable global_step = {};                         ///< An integer scalar that goes up by one after all updates.
  VariableChoice var_list = {};                      ///< What to update.
  GateGradients gate_gradients = GateGradients::op;  ///< What gradients wait for.
  AggregationMethod aggregation_method = AggregationMethod::add_n;  ///< How several terms are summed.
  bool colocate_gradients_with_ops = false;  ///< Whether gradient nodes take their forward node's device.
  std::string name = {};                     ///< The name scope of the updates.
  Tensor grad_loss = {};                     ///< The gradient of the loss, in place of ones.
  GradientTransform transform = {};          ///< Applied before the updates.
};

/// A tensor that an optimizer keeps for each variable, of the variable's dtype and shape.
struct Slot {
  std::string name;          ///< For `get_slot`, and in checkpoints.
  double initial_value = 0;  ///< Of every element.
};

/// What a derived class tells Optimizer.
struct OptimizerOptions {
  Schedule learning_rate;        ///< A number or a schedule.
  std::string name;              ///< For errors and for nodes. It must not be empty.
  bool use_locking = false;      ///< Whether each variable's update, slots included, is atomic among threads.
  std::vector<Slot> slots = {};  ///< What to keep for each variable.
};

/// One variable's part in a step.
struct Update {
  const Variable& variable;         ///< What to change.
  std::span<const Variable> slots;  ///< In the order of their declaration.
  const Tensor& rate;               ///< The step's learning rate, a float64 scalar.
  const Tensor& prepared;           ///< What `prepare` gave.

  /// The rate in the variable's dtype.
  Tensor learning_rate() const;
};

/// Replaces row `indices[i]` of a variable or slot by `rows[i]`, in time that does not depend on its other rows.
/// Of several for one row, the last stays. If an index is out of range, nothing changes.
void assign_rows(const Variable& variable, const Tensor& indices, const Tensor& rows);

/// Changes variables by their gradients, alike eagerly, in a traced function and in a Graph. It is a shared handle:
/// copies have the same slots, step count and learning rate. docs/optimizers.md shows how to derive one.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  /// Runs `loss()` under a tape, takes one step on `variables`, and gives the loss from before the step.
  /// Frozen variables stay as they are. One that was made with `.trainable = false` is refused if the loss uses it.
  template <LossFunction F>
  Tensor minimize(F&& loss, const Variables& variables, const StepOptions& options = {}) const {
    return take_step([&]() -> Tensor { return loss(); }, variables, options);
  }

  /// Runs `loss()` under a tape, and pairs every variable with its gradient, which may be unconnected, as
  /// that of a frozen variable is.
  template <LossFunction F>
  GradientsAndVariables compute_gradients(F&& loss, const Variables& variables, const Tensor& grad_loss = {}) const {
    return pair_gradients([&]() -> Tensor { return loss(); }, variables, grad_loss);
  }

  /// The same two for a symbolic loss, where running the Operation takes a step.
  Operation minimize(const Tensor& loss, const MinimizeOptions& options = {}) const;
  GradientsAndVariables compute_gradients(const Tensor& loss, const ComputeOptions& options = {}) const;

  /// Takes one step, or in a Graph gives the node that does. Variables that are frozen or have an unconnected gradient
  /// are skipped; it is an error if all are. Every gradient is checked before anything changes, and no tape records the
  /// updates.
  Operation apply_gradients(const Gradients& gradients, const Variables& variables,
                            const ApplyOptions& options = {}) const;
  Operation apply_gradients(const GradientsAndVariables& pairs, const ApplyOptions& options = {}) const;

  /// The name that it was given.
  std::string name() const;
  /// How many steps it has taken. Throws while tracing.
  int64_t iterations() const;
  /// The rate of the next step. Throws while tracing.
  double learning_rate() const;
  /// Replaces the rate, also for steps that were traced already. A schedule is read at `iterations()`.
  /// Inside a traced function each call does so; anywhere else, a Graph included, it happens at once.
  void set_learning_rate(const Schedule& learning_rate) const;

  /// The names of its slots.
  std::vector<std::string> get_slot_names() const;
  /// A slot of a variable, or nothing before that variable's first update. Throws for an unknown name.
  std::optional<Variable> get_slot(const Variable& variable, const std::string& slot_name) const;

 protected:
  /// Throws for an empty name, or for slot names that repeat.
  explicit Optimizer(const OptimizerOptions& options);
  Optimizer(const Optimizer&) = default;
  Optimizer& operator=(const Optimizer&) = default;

  /// Makes state that belongs to no variable, and that checkpoints hold. Call it from the constructor.
  Variable add_state(const std::string& state_name, const Tensor& initial_value);

  /// Runs once in each step, before the updates, which get its result. It is the place to advance such state.
  virtual Tensor prepare() const { return {}; }
  /// Updates a variable and its slots. It must work through ops alone, since a traced step runs it only once.
  virtual void apply_dense(const Update& update, const Tensor& gradient) const = 0;
  /// The same for some rows, whose indices are distinct and in range. By default other rows count as zeros.
  virtual void apply_sparse(const Update& update, const IndexedSlices& gradient) const;

 private:
  friend struct OptimizerAccess;
  friend class detail::OptimizerStep;
  friend struct tapeflow::detail::AnchorAccess;

  Tensor take_step(const std::function<Tensor()>& loss, const Variables& variables, const StepOptions& options) const;
  GradientsAndVariables pair_gradients(const std::function<Tensor()>& loss, const Variables& variables,
                                       const Tensor& grad_loss) const;

  std::shared_ptr<detail::OptimizerState> state_;
  tapeflow::detail::Anchor anchor_ = tapeflow::detail::Anchor::for_new_state();
  Tensor identity_;  // Traced functions watch it, and so notice when this handle is assigned to.
};

}  // namespace tapeflow::train
#pragma GCC visibility pop
