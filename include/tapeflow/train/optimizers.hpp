// The built-in optimizers: GradientDescent, Momentum, Adagrad, RMSProp, Adam and AdamW.
//
// Each derives from Optimizer, which has the functions for training. docs/reference/optimizers.md has their formulas.
#pragma once

#include <string>
#include <vector>

#include "tapeflow/extend/attr.hpp"
#include "tapeflow/train/optimizer.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

namespace detail {
struct UpdateOps;
}

namespace train {
namespace detail {

// An optimizer whose update is one op.
class FusedOptimizer : public Optimizer {
 protected:
  FusedOptimizer(const OptimizerOptions& options, const tapeflow::detail::UpdateOps& ops);

  std::vector<Attr> attrs_;  // The attributes of the update ops, in the order in which the ops declare them.

 private:
  void apply_dense(const Update& update, const Tensor& gradient) const final;
  void apply_sparse(const Update& update, const IndexedSlices& gradient) const final;

  const tapeflow::detail::UpdateOps* ops_;
};

}  // namespace detail

/// The options of GradientDescent.
struct GradientDescentOptions {
  Schedule learning_rate = 0.01;         ///< A number or a schedule.
  std::string name = "GradientDescent";  ///< The name in error messages and of graph nodes.
  bool use_locking = false;              ///< Asks for atomic updates. A built-in optimizer's updates always are.
};

/// Plain gradient descent, or SGD: subtracts the learning rate times the gradient. It is an Optimizer with no slots.
class GradientDescent final : public detail::FusedOptimizer {
 public:
  /// Creates the optimizer. Throws if an option is out of range.
  explicit GradientDescent(const GradientDescentOptions& options = {});
};

/// The options of Momentum.
struct MomentumOptions {
  Schedule learning_rate = 0.01;  ///< A number or a schedule.
  double momentum = 0.9;          ///< The velocity's decay factor for each step, from 0 to 1.
  bool use_nesterov = false;      ///< Whether to use Nesterov's momentum.
  std::string name = "Momentum";  ///< The name in error messages and of graph nodes.
  bool use_locking = false;       ///< Asks for atomic updates. A built-in optimizer's updates always are.
};

/// Gradient descent with momentum: steps against the velocity, a decaying sum of the gradients. It is an Optimizer with
/// the slot "momentum".
class Momentum final : public detail::FusedOptimizer {
 public:
  /// Creates the optimizer. Throws if an option is out of range.
  explicit Momentum(const MomentumOptions& options = {});
};

/// The options of Adagrad.
struct AdagradOptions {
  Schedule learning_rate = 0.01;           ///< A number or a schedule.
  double initial_accumulator_value = 0.1;  ///< The accumulator's starting value, above 0.
  std::string name = "Adagrad";            ///< The name in error messages and of graph nodes.
  bool use_locking = false;                ///< Asks for atomic updates. A built-in optimizer's updates always are.
};

/// Divides each step by the square root of the sum of all squared gradients so far. It is an Optimizer with the slot
/// "accumulator".
class Adagrad final : public detail::FusedOptimizer {
 public:
  /// Creates the optimizer. Throws if an option is out of range.
  explicit Adagrad(const AdagradOptions& options = {});
};

/// The options of RMSProp.
struct RMSPropOptions {
  Schedule learning_rate = 0.001;  ///< A number or a schedule.
  double decay = 0.9;              ///< The decay factor of the mean squared gradient, from 0 to 1.
  double momentum = 0;             ///< The velocity's decay factor for each step, from 0 to 1.
  double epsilon = 1e-10;          ///< Added to the mean square, under the square root.
  bool centered = false;  ///< Whether to divide by the gradient's standard deviation instead of its root mean square.
  std::string name = "RMSProp";  ///< The name in error messages and of graph nodes.
  bool use_locking = false;      ///< Asks for atomic updates. A built-in optimizer's updates always are.
};

/// Divides each step by the root mean square of recent gradients. It is an Optimizer with the slots "rms", "momentum"
/// and, if centered, "mg".
class RMSProp final : public detail::FusedOptimizer {
 public:
  /// Creates the optimizer. Throws if an option is out of range.
  explicit RMSProp(const RMSPropOptions& options = {});
};

/// The options of Adam. Keras's epsilon is 1e-7. PyTorch's is 1e-8 too, but is added after the bias correction.
struct AdamOptions {
  Schedule learning_rate = 0.001;  ///< A number or a schedule.
  double beta1 = 0.9;              ///< The decay factor of the mean gradient: at least 0, and below 1.
  double beta2 = 0.999;            ///< The decay factor of the mean squared gradient, in the same range.
  double epsilon = 1e-8;           ///< Added to the root of the mean square, before its bias correction.
  std::string name = "Adam";       ///< The name in error messages and of graph nodes.
  bool use_locking = false;        ///< Asks for atomic updates. A built-in optimizer's updates always are.
};

/// The options of AdamW: those of Adam, and the weight decay.
struct AdamWOptions {
  Schedule learning_rate = 0.001;  ///< A number or a schedule.
  double weight_decay = 0.004;     ///< Each step first scales a variable by `1 - learning_rate * weight_decay`.
  double beta1 = 0.9;              ///< The decay factor of the mean gradient: at least 0, and below 1.
  double beta2 = 0.999;            ///< The decay factor of the mean squared gradient, in the same range.
  double epsilon = 1e-8;           ///< Added to the root of the mean square, before its bias correction.
  std::string name = "AdamW";      ///< The name in error messages and of graph nodes.
  bool use_locking = false;        ///< Asks for atomic updates. A built-in optimizer's updates always are.
};

namespace detail {

// What Adam and AdamW share.
class AdaptiveMoments : public FusedOptimizer {
 protected:
  explicit AdaptiveMoments(const AdamWOptions& options);

 private:
  Tensor prepare() const final;

  Variable powers_;  // Each beta to the power of the number of steps taken, for the bias correction.
};

}  // namespace detail

/// Steps against the mean of recent gradients, divided by their root mean square. It is an Optimizer with the slots "m"
/// and "v".
class Adam final : public detail::AdaptiveMoments {
 public:
  /// Creates the optimizer. Throws if an option is out of range.
  explicit Adam(const AdamOptions& options = {});
};

/// Adam with decoupled weight decay, which shrinks the variables directly and not through the gradient. It is an
/// Optimizer with the slots "m" and "v".
class AdamW final : public detail::AdaptiveMoments {
 public:
  /// Creates the optimizer. Throws if an option is out of range.
  explicit AdamW(const AdamWOptions& options = {});
};

}  // namespace train
}  // namespace tapeflow
#pragma GCC visibility pop
