// Reductions that are made of simpler ones.
#include "tapeflow/statistics.hpp"

#include <limits>

#include "lib/ops/reduce/norm.hpp"
#include "lib/ops/support/op.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"

namespace tapeflow {
namespace {

// The mean always keeps its reduced axes, and `options` apply to the variance alone. An error names `function`.
nn::Moments find_moments(std::string_view function, const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  require_floating(function, x);
  const Tensor mean = reduce_mean(x, axes, {.keepdims = true});
  return {.mean = mean, .variance = mean_square(x - mean, axes, options)};
}

}  // namespace

Tensor reduce_logsumexp(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  require_floating("reduce_logsumexp", x);
  // Subtracting the largest element keeps exp from overflowing. The result does not depend on that shift, so the shift
  // needs no gradient. It is clipped so that an infinite element is not subtracted from itself.
  const Tensor largest = reduce_max(stop_gradient(x), axes, {.keepdims = true});
  const double limit = visit_floating(x.dtype(), []<class T>() -> double { return std::numeric_limits<T>::max(); });
  const Tensor total = reduce_sum(exp(x - clip_by_value(largest, -limit, limit)), axes, options);
  // The total is at least 1, unless all of x is minus infinity. Then `maximum` keeps the derivative of the log finite.
  return log(maximum(total, 1)) + reshape(largest, dims_of(total));
}

Tensor reduce_variance(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return find_moments("reduce_variance", x, axes, options).variance;
}

Tensor reduce_std(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  require_floating("reduce_std", x);
  // Halve x first, since a distance from the mean can be up to twice the largest finite number.
  const Tensor half = 0.5 * x;
  return 2 * root_mean_square(half - reduce_mean(half, axes, {.keepdims = true}), axes, options);
}

nn::Moments nn::moments(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  const auto [mean, variance] = find_moments("moments", x, axes, options);
  return {.mean = reshape(mean, dims_of(variance)), .variance = variance};
}

}  // namespace tapeflow
