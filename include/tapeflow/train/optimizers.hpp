// The built-in optimizers. docs/optimizers.md has their formulas.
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

/// The options of GradientDescent. Every optimizer here updates atomically, and so always does what `use_locking` asks.
struct GradientDescentOptions {
  Schedule learning_rate = 0.01;         ///< A number or a schedule.
  std::string name = "GradientDescent";  ///< For errors and for nodes.
  bool use_locking = false;              ///< Asks for atomic updates.
};

/// Steps against the gradient.
class GradientDescent final : public detail::FusedOptimizer {
 public:
  /// Throws for an option that is out of range.
  explicit GradientDescent(const GradientDescentOptions& options = {});
};

/// The options of Momentum.
struct MomentumOptions {
  Schedule learning_rate = 0.01;  ///< A number or a schedule.
  double momentum = 0.9;          ///< The velocity's decay factor for each step, from 0 to 1.
  bool use_nesterov = false;      ///< Whether the step looks ahead along the velocity.
  std::string name = "Momentum";  ///< For errors and for nodes.
  bool use_locking = false;       ///< Asks for atomic updates.
};

/// Steps against a decaying sum of gradients, the slot "momentum".
class Momentum final : public detail::FusedOptimizer {
 public:
  /// Throws for an option that is out of range.
  explicit Momentum(const MomentumOptions& options = {});
};

/// The options of Adagrad.
struct AdagradOptions {
  Schedule learning_rate = 0.01;           ///< A number or a schedule.
  double initial_accumulator_value = 0.1;  ///< The accumulator's starting value, above 0.
  std::string name = "Adagrad";            ///< For errors and for nodes.
  bool use_locking = false;                ///< Asks for atomic updates.
};

/// Divides each step by the root of the sum of all squared gradients, the slot "accumulator".
class Adagrad final : public detail::FusedOptimizer {
 public:
  /// Throws for an option that is out of range.
  explicit Adagrad(const AdagradOptions& options = {});
};

/// The options of RMSProp.
struct RMSPropOptions {
  Schedule learning_rate = 0.001;  ///< A number or a schedule.
  double decay = 0.9;              ///< The decay factor of the mean squared gradient, from 0 to 1.
  double momentum = 0;             ///< The velocity's decay factor for each step, from 0 to 1.
  double epsilon = 1e-10;          ///< Added to the mean square, under the square root.
  bool centered = false;           ///< Whether to divide by the standard deviation instead.
  std::string name = "RMSProp";    ///< For errors and for nodes.
  bool use_locking = false;        ///< Asks for atomic updates.
};

/// Divides each step by the root mean square of recent gradients. Its slots are "rms", "momentum" and, if centered,
/// "mg".
class RMSProp final : public detail::FusedOptimizer {
 public:
  /// Throws for an option that is out of range.
  explicit RMSProp(const RMSPropOptions& options = {});
};

/// The options of Adam. Keras's epsilon is 1e-7. PyTorch's is 1e-8 too, but is added after the bias correction.
struct AdamOptions {
  Schedule learning_rate = 0.001;  ///< A number or a schedule.
  double beta1 = 0.9;              ///< The decay factor of the mean gradient: at least 0, and below 1.
  double beta2 = 0.999;            ///< The decay factor of the mean squared gradient, in the same range.
  double epsilon = 1e-8;           ///< Added to the root of the mean square, before its bias correction.
  std::string name = "Adam";       ///< For errors and for nodes.
  bool use_locking = false;        ///< Asks for atomic updates.
};

/// The options of AdamW, which are Adam's and one more.
struct AdamWOptions {
  Schedule learning_rate = 0.001;  ///< A number or a schedule.
  double weight_decay = 0.004;     ///< Each step first scales a variable by `1 - learning_rate * weight_decay`.
  double beta1 = 0.9;              ///< The decay factor of the mean gradient: at least 0, and below 1.
  double beta2 = 0.999;            ///< The decay factor of the mean squared gradient, in the same range.
  double epsilon = 1e-8;           ///< Added to the root of the mean square, before its bias correction.
  std::string name = "AdamW";      ///< For errors and for nodes.
  bool use_locking = false;        ///< Asks for atomic updates.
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

/// Steps against the mean of recent gradients over their root mean square. Its slots are "m" and "v".
class Adam final : public detail::AdaptiveMoments {
 public:
  /// Throws for an option that is out of range.
  explicit Adam(const AdamOptions& options = {});
};

/// Adam with weight decay that bypasses the moments.
class AdamW final : public detail::AdaptiveMoments {
 public:
  /// Throws for an option that is out of range.
  explicit AdamW(const AdamWOptions& options = {});
};

}  // namespace train
}  // namespace tapeflow
#pragma GCC visibility pop
