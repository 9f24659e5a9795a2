// The built-in optimizers. docs/optimizers.md has their formulas.
#pragma once

#include <string>
#include <vector>

#include "tapeflow/attr.hpp"
#include "tapeflow/optimizer.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

struct UpdateOps;

namespace train {
namespace detail {

// An optimizer whose update is one op.
class FusedOptimizer : public Optimizer {
 protected:
  FusedOptimizer(const OptimizerOptions& options, const UpdateOps& ops);

  std::vector<Attr> attrs_;

 private:
  void apply_dense(const Update& update, const Tensor& gradient) const final;
  void apply_sparse(const Update& update, const IndexedSlices& gradient) const final;

  const UpdateOps* ops_;
};

}  // namespace detail

/// The options of GradientDescent. In all of these, `name` and `use_locking` are as in OptimizerOptions.
struct GradientDescentOptions {
  Schedule learning_rate = 0.01;
  std::string name = "GradientDescent";
  bool use_locking = false;
};

/// Steps against the gradient.
class GradientDescent final : public detail::FusedOptimizer {
 public:
  explicit GradientDescent(const GradientDescentOptions& options = {});
};

/// The options of Momentum.
struct MomentumOptions {
  Schedule learning_rate = 0.01;
  double momentum = 0.9;      ///< What the velocity keeps of itself, from 0 to 1.
  bool use_nesterov = false;  ///< Whether the step looks ahead along the velocity.
  std::string name = "Momentum";
  bool use_locking = false;
};

/// Steps against a decaying sum of gradients, the slot "momentum".
class Momentum final : public detail::FusedOptimizer {
 public:
  explicit Momentum(const MomentumOptions& options = {});
};

/// The options of Adagrad.
struct AdagradOptions {
  Schedule learning_rate = 0.01;
  double initial_accumulator_value = 0.1;  ///< Above 0.
  std::string name = "Adagrad";
  bool use_locking = false;
};

/// Divides each step by the root of the sum of all squared gradients, the slot "accumulator".
class Adagrad final : public detail::FusedOptimizer {
 public:
  explicit Adagrad(const AdagradOptions& options = {});
};

/// The options of RMSProp.
struct RMSPropOptions {
  Schedule learning_rate = 0.001;
  double decay = 0.9;      ///< What the mean square keeps of itself, from 0 to 1.
  double momentum = 0;     ///< What the velocity keeps of itself, from 0 to 1.
  double epsilon = 1e-10;  ///< Added under the root.
  bool centered = false;   ///< Whether to divide by the standard deviation instead.
  std::string name = "RMSProp";
  bool use_locking = false;
};

/// Divides each step by the root mean square of recent gradients. Its slots are "rms", "momentum" and, if centered,
/// "mg".
class RMSProp final : public detail::FusedOptimizer {
 public:
  explicit RMSProp(const RMSPropOptions& options = {});
};

/// The options of Adam.
struct AdamOptions {
  Schedule learning_rate = 0.001;
  double beta1 = 0.9;     ///< What the mean keeps of itself: at least 0, and below 1.
  double beta2 = 0.999;   ///< Likewise for the mean square.
  double epsilon = 1e-8;  ///< Added to the root of the uncorrected mean square.
  std::string name = "Adam";
  bool use_locking = false;
};

/// The options of AdamW, which are Adam's and one more.
struct AdamWOptions {
  Schedule learning_rate = 0.001;
  double weight_decay = 0.004;  ///< Each step first scales a variable by `1 - learning_rate * weight_decay`.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  std::string name = "AdamW";
  bool use_locking = false;
};

/// Adam with weight decay that bypasses the moments.
class AdamW : public detail::FusedOptimizer {
 public:
  explicit AdamW(const AdamWOptions& options = {});

 private:
  Tensor prepare() const final;

  Variable powers_;
};

/// Steps against the mean of recent gradients over their root mean square. Its slots are "m" and "v".
class Adam final : public AdamW {
 public:
  explicit Adam(const AdamOptions& options = {});
};

}  // namespace train
}  // namespace tapeflow
#pragma GCC visibility pop
