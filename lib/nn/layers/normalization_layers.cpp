#include "tapeflow/nn/normalization_layers.hpp"

#include <cmath>

#include "lib/core/errors/fail.hpp"
#include "lib/nn/layers/layer_tools.hpp"
#include "tapeflow/graph/graph.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/nn/normalization.hpp"

namespace tapeflow::nn {
namespace {

void check_settings(std::string_view layer, int64_t channels, double epsilon) {
  check_sizes(layer, {{"channels", channels}});
  if (!(epsilon >= 0 && std::isfinite(epsilon)))
    fail("{}: epsilon must be finite and not negative, not {}", layer, epsilon);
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

BatchNorm::BatchNorm(int64_t channels, const BatchNormOptions& options) : options_(options) {
  check_settings("BatchNorm", channels, options.epsilon);
  if (!(options.momentum >= 0 && options.momentum <= 1)) {
    fail("BatchNorm: momentum must be from 0 to 1, not {}", options.momentum);
  }
  const auto make = [&](std::string_view name, double value, bool trainable) {
    return make_weight("BatchNorm", name, {channels}, options.dtype, initializers::constant(value), trainable);
  };
  gamma_ = make("gamma", 1, true);
  beta_ = make("beta", 0, true);
  moving_mean_ = make("moving_mean", 0, false);
  moving_variance_ = make("moving_variance", 1, false);
}

void BatchNorm::list_parts(Parts& parts) const {
  parts.add("gamma", gamma_);
  parts.add("beta", beta_);
  parts.add_state("moving_mean", moving_mean_);
  parts.add_state("moving_variance", moving_variance_);
}

Tensor BatchNorm::forward(const Tensor& x) const {
  check_input("BatchNorm", x, gamma_.dtype(), gamma_.size());
  const bool learning = training() && (gamma_.trainable() || beta_.trainable());
  const auto [y, mean, variance] = fused_batch_norm(x, gamma_, beta_,
                                                    {.mean = moving_mean_,
                                                     .variance = moving_variance_,
                                                     .epsilon = options_.epsilon,
                                                     .is_training = learning,
                                                     .exponential_avg_factor = learning ? 1 - options_.momentum : 1});
  if (!learning) return y;
  // A Session runs only what a result needs, so the result waits for the assignments.
  const Dependencies updates = {moving_mean_.assign(mean), moving_variance_.assign(variance)};
  const ScopeGuard after_updates = control_dependencies(updates);
  return identity(y);
}

}  // namespace tapeflow::nn
