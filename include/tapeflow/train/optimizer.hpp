// Optimizer, the base class of the built-in optimizers and of your own, and the options of its functions.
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

/// A function that computes a loss. A Tensor is excluded, although it can be called too, to index it.
template <class F>
concept LossFunction = std::convertible_to<std::invoke_result_t<F&>, Tensor> && !std::convertible_to<F, Tensor>;

namespace detail {
class OptimizerState;
class OptimizerStep;

template <class F>
std::function<Tensor()> as_loss(F& loss) {
  constexpr bool kFits = LossFunction<F>;
  static_assert(kFits,
                "The loss must be a function that takes no arguments and returns a tf::Tensor, such as [&] { return "
                "tf::reduce_mean(tf::square(model(x) - y)); }.");
  if constexpr (kFits) {
    return [&]() -> Tensor { return loss(); };
  } else {
    return {};
  }
}
}  // namespace detail

/// Changes a step's gradients, as by clipping, after replicas have summed them. It must not change their number.
using GradientTransform = std::function<Gradients(const Gradients&)>;

/// The result of `compute_gradients`: each variable with its gradient.
using GradientsAndVariables = std::vector<std::pair<Gradient, Variable>>;

/// The options of `apply_gradients`.
struct ApplyOptions {
  Variable global_step = {};         ///< An integer scalar that goes up by one after all updates.
  std::string name = {};             ///< The name scope of the new nodes; by default the optimizer's name.
  GradientTransform transform = {};  ///< Applied to the gradients before the updates.
};

/// The options of `minimize` for a function.
struct StepOptions {
  Variable global_step = {};         ///< An integer scalar that goes up by one after all updates.
  Tensor grad_loss = {};             ///< The loss's upstream gradient; by default ones.
  GradientTransform transform = {};  ///< Applied to the gradients before the updates.
};

/// What the gradients of a symbolic loss wait for before they are used.
enum class GateGradients {
  none,   ///< Nothing.
  op,     ///< The other gradients of the same node.
  graph,  ///< All other gradients.
};

/// A list of variables, or by default a graph's trainable variables. An empty `Variables` does not mean the default.
class VariableChoice {
 public:
  /// Chooses the graph's trainable variables, or just the given ones.
  VariableChoice() = default;
  VariableChoice(Variables variables) : chosen_(std::move(variables)) {}
  VariableChoice(std::initializer_list<Variable> variables) : chosen_(variables) {}

  /// The chosen variables, given the graph.
  Variables in(const Graph& graph) const;

 private:
  std::optional<Variables> chosen_;
};

/// The options of `compute_gradients` for a symbolic loss.
struct ComputeOptions {
  VariableChoice var_list = {};                                     ///< The variables to differentiate by.
  GateGradients gate_gradients = GateGradients::op;                 ///< What gradients wait for.
  AggregationMethod aggregation_method = AggregationMethod::add_n;  ///< How several terms are summed.
  bool colocate_gradients_with_ops = false;  ///< Whether gradient nodes take their forward node's device.
  Tensor grad_loss = {};                     ///< The loss's upstream gradient; by default ones.
};

/// The options of `minimize` for a symbolic loss: those of `compute_gradients` and of `apply_gradients`.
struct MinimizeOptions {
  Variable global_step = {};                         ///< An integer scalar that goes up by one after all updates.
  VariableChoice var_list = {};                      ///< The variables to update.
  GateGradients gate_gradients = GateGradients::op;  ///< What gradients wait for.
  AggregationMethod aggregation_method = AggregationMethod::add_n;  ///< How several terms are summed.
  bool colocate_gradients_with_ops = false;  ///< Whether gradient nodes take their forward node's device.
  std::string name = {};                     ///< The name scope of the updates.
  Tensor grad_loss = {};                     ///< The loss's upstream gradient; by default ones.
  GradientTransform transform = {};          ///< Applied to the gradients before the updates.
};

/// A tensor that an optimizer keeps for each variable, of the variable's dtype and shape.
struct Slot {
  std::string name;          ///< For `get_slot`, and in checkpoints.
  double initial_value = 0;  ///< The value at which every element starts.
};

/// The options that a derived class passes to Optimizer's constructor.
struct OptimizerOptions {
  Schedule learning_rate;        ///< A number or a schedule.
  std::string name;              ///< For errors and for nodes. It must not be empty.
  bool use_locking = false;      ///< Whether each variable's update, slots included, is atomic among threads.
  std::vector<Slot> slots = {};  ///< The slots to keep for each variable.
};

/// What an update rule is given for one variable in one step.
struct Update {
  const Variable& variable;         ///< The variable to update.
  std::span<const Variable> slots;  ///< Its slots, in the order of `OptimizerOptions::slots`.
  const Tensor& rate;               ///< The step's learning rate, a float64 scalar.
  const Tensor& prepared;           ///< The result of `prepare` for this step.

  /// The rate in the variable's dtype.
  Tensor learning_rate() const;
};

/// Replaces row `indices[i]` of a variable or slot by `rows[i]`, in time that does not depend on its other rows.
/// If an index repeats, its last row wins. If an index is out of range, nothing changes.
void assign_rows(const Variable& variable, const Tensor& indices, const Tensor& rows);

/// Updates variables from their gradients, in the same way eagerly, in a traced function and in a Graph. It is a shared
/// handle: copies have the same slots, step count and learning rate. docs/optimizers.md shows how to derive one.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  /// Runs `loss()` under a tape, takes one step on `variables`, and gives the loss from before the step.
  /// Variables that were frozen by `set_trainable(false)` stay as they are. It is an error to list a variable that was
  /// made with `.trainable = false`, if the loss uses it.
  template <class F>
    requires(!std::convertible_to<F, Tensor>)
  Tensor minimize(F&& loss, const Variables& variables, const StepOptions& options = {}) const {
    return take_step(detail::as_loss(loss), variables, options);
  }

  /// Runs `loss()` under a tape, and pairs every variable with its gradient. The gradient is unconnected if the
  /// variable is frozen, or the loss does not depend on it.
  template <class F>
    requires(!std::convertible_to<F, Tensor>)
  GradientsAndVariables compute_gradients(F&& loss, const Variables& variables, const Tensor& grad_loss = {}) const {
    return pair_gradients(detail::as_loss(loss), variables, grad_loss);
  }

  /// A loss that is already computed is a compile error here, since no tape has recorded it. Pass a function.
  template <std::same_as<Tensor> Computed>
  Tensor minimize(const Computed& loss, const Variables& variables, const StepOptions& options = {}) const {
    return take_step(detail::as_loss(loss), variables, options);
  }
  template <std::same_as<Tensor> Computed>
  GradientsAndVariables compute_gradients(const Computed& loss, const Variables& variables) const {
    return pair_gradients(detail::as_loss(loss), variables, {});
  }

  /// `minimize` and `compute_gradients` for a symbolic loss. Running the Operation in a Session takes a step.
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
  /// The rate of every step. Throws while tracing.
  Schedule schedule() const;
  /// Replaces the rate, also for steps that were traced already. A schedule goes on from step `iterations()`.
  /// Inside a traced function, each call sets the rate. Anywhere else, even under a Graph, it is set at once.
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

  /// Runs once in each step, before the updates, which get its result. Advance the state from `add_state` here.
  virtual Tensor prepare() const { return {}; }
  /// Updates a variable and its slots. It must work through ops alone, since a traced step runs it only once.
  virtual void apply_dense(const Update& update, const Tensor& gradient) const = 0;
  /// Updates from a sparse gradient, whose indices are distinct and in range. The default fills the other rows with
  /// zeros and calls `apply_dense`.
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
  Tensor identity_;  // Traced functions watch this handle, to notice when the Optimizer is assigned to.
};

}  // namespace tapeflow::train
#pragma GCC visibility pop
