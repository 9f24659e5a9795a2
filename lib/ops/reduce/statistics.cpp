// Reductions that are made of simpler ones.
#include "tapeflow/statistics.hpp"

#include <limits>

#include "lib/ops/reduce/norm.hpp"
#include "lib/ops/support/op.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"

namespace tapeflow {
namespace {

// The variance, and the mean with its reduced axes kept.
nn::Moments find_moments(std::string_view function, const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  require_floating(function, x);
  const Tensor mean = reduce_mean(x, axes, {.keepdims = true});
  return {mean, mean_square(x - mean, axes, options)};
}

}  // namespace

Tensor reduce_logsumexp(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  require_floating("reduce_logsumexp", x);
  // Any shift gives the same function, so it needs no gradient.
  const Tensor largest = reduce_max(stop_gradient(x), axes, {.keepdims = true});
  const double limit = visit_floating(x.dtype(), []<class T>() -> double { return std::numeric_limits<T>::max(); });
  const Tensor total = reduce_sum(exp(x - clip_by_value(largest, -limit, limit)), axes, options);
  // The largest term is 1, unless all of x is minus infinity. Then the floor keeps the logarithm's slope finite.
  return log(maximum(total, 1)) + reshape(largest, dims_of(total));
}

Tensor reduce_variance(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return find_moments("reduce_variance", x, axes, options).variance;
}

Tensor reduce_std(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  require_floating("reduce_std", x);
  const Tensor half = 0.5 * x;  // A distance from the mean can be twice the largest number.
  return 2 * root_mean_square(half - reduce_mean(half, axes, {.keepdims = true}), axes, options);
}

nn::Moments nn::moments(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  const auto [mean, variance] = find_moments("moments", x, axes, options);
  return {reshape(mean, dims_of(variance)), variance};
}

}  // namespace tapeflow
