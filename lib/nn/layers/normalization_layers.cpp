// LayerNorm, GroupNorm, RMSNorm and BatchNorm.
#include "tapeflow/nn/normalization_layers.hpp"

#include <cmath>

#include "lib/core/errors/fail.hpp"
#include "lib/nn/layers/layer_tools.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/graph/graph.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/nn/normalization.hpp"

namespace tapeflow::nn {
namespace {

void check_settings(std::string_view layer, int64_t channels, double epsilon) {
  check_sizes(layer, {{"channels", channels}});
  if (!(epsilon >= 0 && std::isfinite(epsilon))) {
    fail("{}: epsilon must be finite and not negative, not {}", layer, epsilon);
  }
}

}  // namespace

LayerNorm::LayerNorm(int64_t channels, const LayerNormOptions& options) : options_(options) {
  check_settings("LayerNorm", channels, options.epsilon);
  gamma_ = make_weight("LayerNorm", "gamma", {channels}, options.dtype, initializers::ones());
  beta_ = make_weight("LayerNorm", "beta", {channels}, options.dtype, initializers::zeros());
}

void LayerNorm::list_parts(Parts& parts) const {
  parts.add("gamma", gamma_);
  parts.add("beta", beta_);
}

Tensor LayerNorm::forward(const Tensor& x) const {
  check_input("LayerNorm", x, gamma_.dtype(), gamma_.size());
  return layer_norm(x, gamma_, beta_, {.epsilon = options_.epsilon});
}

GroupNorm::GroupNorm(int64_t channels, int64_t groups, const GroupNormOptions& options)
    : groups_(groups), options_(options) {
  check_settings("GroupNorm", channels, options.epsilon);
  check_sizes("GroupNorm", {{"groups", groups}});
  if (channels % groups != 0) {
    fail("GroupNorm: {} channels do not divide into {} groups; the channels come first", channels, groups);
  }
  gamma_ = make_weight("GroupNorm", "gamma", {channels}, options.dtype, initializers::ones());
  beta_ = make_weight("GroupNorm", "beta", {channels}, options.dtype, initializers::zeros());
}

void GroupNorm::list_parts(Parts& parts) const {
  parts.add("gamma", gamma_);
  parts.add("beta", beta_);
}

Tensor GroupNorm::forward(const Tensor& x) const {
  check_input("GroupNorm", x, gamma_.dtype(), gamma_.size());
  return group_norm(x, groups_, gamma_, beta_, {.epsilon = options_.epsilon});
}

RMSNorm::RMSNorm(int64_t channels, const RMSNormOptions& options) : options_(options) {
  check_settings("RMSNorm", channels, options.epsilon);
  scale_ = make_weight("RMSNorm", "scale", {channels}, options.dtype, initializers::ones());
}

void RMSNorm::list_parts(Parts& parts) const { parts.add("scale", scale_); }

Tensor RMSNorm::forward(const Tensor& x) const {
  check_input("RMSNorm", x, scale_.dtype(), scale_.size());
  return rms_norm(x, scale_, {.epsilon = options_.epsilon});
}

BatchNorm::BatchNorm(int64_t channels, const BatchNormOptions& options) : options_(options) {
  check_settings("BatchNorm", channels, options.epsilon);
  if (!(options.momentum >= 0 && options.momentum <= 1)) {
    fail("BatchNorm: momentum must be from 0 to 1, not {}", options.momentum);
  }

  const Shape shape = {channels};
  gamma_ = make_weight("BatchNorm", "gamma", shape, options.dtype, initializers::ones());
  beta_ = make_weight("BatchNorm", "beta", shape, options.dtype, initializers::zeros());
  moving_mean_ = make_state("BatchNorm", "moving_mean", shape, options.dtype, initializers::zeros());
  moving_variance_ = make_state("BatchNorm", "moving_variance", shape, options.dtype, initializers::ones());
}

void BatchNorm::list_parts(Parts& parts) const {
  parts.add("gamma", gamma_);
  parts.add("beta", beta_);
  parts.add_state("moving_mean", moving_mean_);
  parts.add_state("moving_variance", moving_variance_);
}

Tensor BatchNorm::forward(const Tensor& x) const {
  check_input("BatchNorm", x, gamma_.dtype(), gamma_.size());

  // A frozen layer keeps its statistics, even in training mode.
  const bool learning = training() && (gamma_.trainable() || beta_.trainable());
  const Tensor old_mean = moving_mean_;
  const Tensor old_variance = moving_variance_;
  const auto [y, mean, variance] = fused_batch_norm(x, gamma_, beta_,
                                                    {.mean = old_mean,
                                                     .variance = old_variance,
                                                     .epsilon = options_.epsilon,
                                                     .is_training = learning,
                                                     .exponential_avg_factor = learning ? 1 - options_.momentum : 1});
  if (!learning) return y;

  // One value for each channel, as from a last batch of one row, says nothing about the variance.
  const bool is_known = x.shape().is_fully_defined();
  if (is_known && x.size() == gamma_.size()) return y;
  const auto next = [&](const Tensor& old, const Tensor& moved) {
    return is_known ? moved : where(size(x, int64) == gamma_.size(), old, moved);
  };

  // A Session runs only the nodes that a fetch depends on, so the result is made to depend on the assignments.
  const Dependencies updates = {moving_mean_.assign(next(old_mean, mean)),
                                moving_variance_.assign(next(old_variance, variance))};
  const ScopeGuard after_updates = control_dependencies(updates);
  return identity(y);
}

}  // namespace tapeflow::nn
