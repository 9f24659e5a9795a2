// Reductions that are made of simpler ones.
#include "tapeflow/statistics.hpp"

#include <cmath>

#include "lib/ops/op.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"

namespace tapeflow {
namespace {

void require_floating(std::string_view function, const Tensor& x) {
  if (!is_floating(x.dtype())) fail("{}: the input is {}; cast it to a floating dtype", function, describe(x));
}

// A root has an infinite slope at zero. This one's is zero, which needs the zero kept away from the root itself.
Tensor safe_root(const Tensor& x, double degree) {
  const Tensor is_zero = equal(x, 0);
  const Tensor safe = where(is_zero, 1, x);
  return where(is_zero, 0, degree == 2 ? sqrt(safe) : pow(safe, 1 / degree));
}

// The variance, and the mean with its reduced axes kept.
nn::Moments find_moments(std::string_view function, const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  require_floating(function, x);
  const Tensor mean = reduce_mean(x, axes, {.keepdims = true});
  return {mean, reduce_mean(square(x - mean), axes, options)};
}

}  // namespace

Tensor reduce_logsumexp(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  require_floating("reduce_logsumexp", x);
  // Any shift gives the same function, so it needs no gradient.
  const Tensor largest = reduce_max(stop_gradient(x), axes, {.keepdims = true});
  const Tensor shift = where(is_finite(largest), largest, 0);
  const Tensor shifted = log(reduce_sum(exp(x - shift), axes, options));
  return shifted + reshape(shift, dims_of(shifted));
}

Tensor reduce_variance(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return find_moments("reduce_variance", x, axes, options).variance;
}

Tensor reduce_std(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return safe_root(find_moments("reduce_std", x, axes, options).variance, 2);
}

Tensor norm(const Tensor& x, const NormOptions& options) {
  require_floating("norm", x);
  const double ord = options.ord;
  if (!(ord >= 1)) fail("norm: ord is {}, but must be at least 1", ord);
  const ReduceOptions keep = {options.keepdims};
  if (std::isinf(ord)) return maximum(reduce_max(abs(x), options.axis, keep), 0);  // No elements have norm 0.
  if (ord == 1) return reduce_sum(abs(x), options.axis, keep);
  return safe_root(reduce_sum(ord == 2 ? square(x) : pow(abs(x), ord), options.axis, keep), ord);
}

nn::Moments nn::moments(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  const auto [mean, variance] = find_moments("moments", x, axes, options);
  return {reshape(mean, dims_of(variance)), variance};
}

}  // namespace tapeflow
