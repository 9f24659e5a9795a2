// Optimizer, the base class with the functions that all optimizers have, such as `Optimizer::minimize`.
//
// train/optimizers.hpp has the built-in optimizers. docs/guide/optimizers.md shows how to use them, and how to write
// your own.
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

/// A function with no arguments that returns a loss as a Tensor. A Tensor itself does not count, although it can be
/// called to index it.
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

/// A function that changes a step's gradients before they are applied, as by clipping. It must return as many as it
/// gets. With replicas, it gets the gradients after they have been summed.
using GradientTransform = std::function<Gradients(const Gradients&)>;

/// The result of `Optimizer::compute_gradients`: each variable with its gradient.
using GradientsAndVariables = std::vector<std::pair<Gradient, Variable>>;

/// The options of `Optimizer::apply_gradients`.
struct ApplyOptions {
  Variable global_step = {};         ///< An integer scalar that is incremented after all updates.
  std::string name = {};             ///< In a graph, the name scope of the new nodes. By default, the optimizer's name.
  GradientTransform transform = {};  ///< Applied to the gradients before the updates.
};

/// The options of `Optimizer::minimize` for a loss function.
struct StepOptions {
  Variable global_step = {};         ///< An integer scalar that is incremented after all updates.
  Tensor grad_loss = {};             ///< The loss's upstream gradient; by default ones.
  GradientTransform transform = {};  ///< Applied to the gradients before the updates.
};

/// In a Graph, what each gradient waits for before it is used.
enum class GateGradients {
  none,   ///< Nothing.
  op,     ///< The other gradients of the same node.
  graph,  ///< All other gradients.
};

/// A parameter type for the variables to train in a Graph. By default it stands for all the graph's trainable
/// variables. An empty `Variables` stands for none.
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

/// The options of `Optimizer::compute_gradients` for a symbolic loss.
struct ComputeOptions {
  VariableChoice var_list = {};                                     ///< The variables to differentiate with respect to.
  GateGradients gate_gradients = GateGradients::op;                 ///< What gradients wait for.
  AggregationMethod aggregation_method = AggregationMethod::add_n;  ///< How the terms of a gradient are summed.
  bool colocate_gradients_with_ops = false;  ///< Whether gradient nodes take their forward node's device.
  Tensor grad_loss = {};                     ///< The loss's upstream gradient; by default ones.
};

/// The options of `Optimizer::minimize` for a symbolic loss.
struct MinimizeOptions {
  Variable global_step = {};                         ///< An integer scalar that is incremented after all updates.
  VariableChoice var_list = {};                      ///< The variables to update.
  GateGradients gate_gradients = GateGradients::op;  ///< What gradients wait for.
  AggregationMethod aggregation_method = AggregationMethod::add_n;  ///< How the terms of a gradient are summed.
  bool colocate_gradients_with_ops = false;  ///< Whether gradient nodes take their forward node's device.
  std::string name = {};                     ///< The name scope of the updates.
  Tensor grad_loss = {};                     ///< The loss's upstream gradient; by default ones.
  GradientTransform transform = {};          ///< Applied to the gradients before the updates.
};

/// Describes a slot: a variable that an optimizer keeps for each variable that it trains, such as its momentum. It has
/// that variable's dtype and shape.
struct Slot {
  std::string name;          ///< Its name for `Optimizer::get_slot`, and in checkpoints.
  double initial_value = 0;  ///< The value at which every element starts.
};

/// The options that a derived class passes to Optimizer's constructor.
struct OptimizerOptions {
  Schedule learning_rate;        ///< A number or a schedule.
  std::string name;              ///< The name in error messages and of graph nodes. It must not be empty.
  bool use_locking = false;      ///< Whether each variable's update, slots included, is atomic among threads.
  std::vector<Slot> slots = {};  ///< The slots to keep for each variable.
};

/// The argument of `Optimizer::apply_dense` and `Optimizer::apply_sparse`: one variable in one step.
struct Update {
  const Variable& variable;         ///< The variable to update.
  std::span<const Variable> slots;  ///< Its slots, in the order of `OptimizerOptions::slots`.
  const Tensor& rate;               ///< The step's learning rate, a float64 scalar.
  const Tensor& prepared;           ///< What `Optimizer::prepare` returned for this step.

  /// The learning rate in the variable's dtype.
  Tensor learning_rate() const;
};

/// Replaces row `indices[i]` of a variable or slot by `rows[i]`, in time that does not depend on its other rows. If an
/// index repeats, its last row wins. If an index is out of range, it throws and changes nothing.
void assign_rows(const Variable& variable, const Tensor& indices, const Tensor& rows);

/// Updates variables from their gradients, in the same way eagerly, in a traced function and in a Graph. An Optimizer
/// is a handle, so its copies share their slots, step count and learning rate.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  /// Takes one training step: runs `loss()` under a tape, and updates `variables` from their gradients. Returns the
  /// loss from before the step. A loss that is not a scalar counts as its sum.
  ///
  ///     optimizer.minimize([&] { return tf::nn::mean_squared_error(y, model(x)); }, model.trainable_variables());
  ///
  /// Variables that were frozen by `set_trainable(false)` stay as they are. Throws if the loss uses a listed variable
  /// that was made with `.trainable = false`.
  template <class F>
    requires(!std::convertible_to<F, Tensor>)
  Tensor minimize(F&& loss, const Variables& variables, const StepOptions& options = {}) const {
    return take_step(detail::as_loss(loss), variables, options);
  }

  /// Runs `loss()` under a tape, and returns every variable with its gradient, for `apply_gradients`. The gradient is
  /// unconnected if the variable is frozen, or if the loss does not depend on it. `grad_loss` is the loss's upstream
  /// gradient, by default ones.
  template <class F>
    requires(!std::convertible_to<F, Tensor>)
  GradientsAndVariables compute_gradients(F&& loss, const Variables& variables, const Tensor& grad_loss = {}) const {
    return pair_gradients(detail::as_loss(loss), variables, grad_loss);
  }

  /// Does not compile. A loss that is already computed has not been recorded by a tape, so pass a function.
  template <std::same_as<Tensor> Computed>
  Tensor minimize(const Computed& loss, const Variables& variables, const StepOptions& options = {}) const {
    return take_step(detail::as_loss(loss), variables, options);
  }
  /// Does not compile. A loss that is already computed has not been recorded by a tape, so pass a function.
  template <std::same_as<Tensor> Computed>
  GradientsAndVariables compute_gradients(const Computed& loss, const Variables& variables) const {
    return pair_gradients(detail::as_loss(loss), variables, {});
  }

  /// For a symbolic loss in a Graph: returns an Operation that takes one step whenever a Session runs it.
  Operation minimize(const Tensor& loss, const MinimizeOptions& options = {}) const;
  /// For a symbolic loss in a Graph: adds nodes for the gradients, and returns every variable with its gradient.
  GradientsAndVariables compute_gradients(const Tensor& loss, const ComputeOptions& options = {}) const;

  /// Takes one step with a gradient for each variable. In a Graph it returns the node that does so.
  ///
  /// Variables that are frozen or have an unconnected gradient are skipped, and it throws if all are. Every gradient's
  /// dtype and shape is checked before anything changes. No tape records the updates.
  Operation apply_gradients(const Gradients& gradients, const Variables& variables,
                            const ApplyOptions& options = {}) const;
  Operation apply_gradients(const GradientsAndVariables& pairs, const ApplyOptions& options = {}) const;

  /// The name from its options.
  std::string name() const;
  /// How many steps it has taken. Throws while tracing.
  int64_t iterations() const;
  /// The learning rate of the next step. Throws while tracing.
  double learning_rate() const;
  /// The learning rate of every step, as a Schedule. Throws while tracing.
  Schedule schedule() const;
  /// Replaces the learning rate, also for steps that were traced already. A schedule goes on from step `iterations()`.
  /// Inside a traced function, each call sets the rate. Anywhere else, even under a Graph, it is set at once.
  void set_learning_rate(const Schedule& learning_rate) const;

  /// The names of its slots.
  std::vector<std::string> get_slot_names() const;
  /// Returns a slot of a variable, or `std::nullopt` before that variable's first update. Throws for an unknown name.
  std::optional<Variable> get_slot(const Variable& variable, const std::string& slot_name) const;

 protected:
  /// Throws for an empty name, or for slot names that repeat.
  explicit Optimizer(const OptimizerOptions& options);
  Optimizer(const Optimizer&) = default;
  Optimizer& operator=(const Optimizer&) = default;

  /// Creates state that belongs to no one variable, and that checkpoints save. Call it from the constructor.
  Variable add_state(const std::string& state_name, const Tensor& initial_value);

  /// Override it to run once in each step, before the updates, which get its result. Advance the state from `add_state`
  /// here.
  virtual Tensor prepare() const { return {}; }
  /// Override it to update one variable and its slots. It must work through ops alone, since in a traced step the C++
  /// code runs only once.
  virtual void apply_dense(const Update& update, const Tensor& gradient) const = 0;
  /// Override it to update from a sparse gradient, whose indices are distinct and in range. The default fills the other
  /// rows with zeros and calls `apply_dense`.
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
