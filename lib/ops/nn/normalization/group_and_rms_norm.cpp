// Group and RMS normalisation, written with reductions and elementwise ops.
#include <cmath>
#include <limits>

#include "lib/ops/reduce/norm.hpp"
#include "lib/ops/support/extent_formula.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/folding.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/nn/normalization.hpp"

namespace tapeflow::nn {
namespace {

void check_input(std::string_view function, const Tensor& x, double epsilon) {
  require_floating(function, x);
  if (!std::isfinite(epsilon) || epsilon < 0) {
    fail("{}: epsilon is {}, but must be finite and not negative", function, epsilon);
  }
}

/// `parameter`, once it is checked to have an entry for each channel of `x`.
Tensor per_channel(std::string_view function, std::string_view what, const Tensor& parameter, const Tensor& x) {
  const Shape wanted = {x.shape().dim(-1)};
  if (parameter.dtype() != x.dtype() || !parameter.shape().is_compatible_with(wanted)) {
    fail("{}: {} must be {} to match the channels of {}, but is {}", function, what, describe(x.dtype(), wanted),
         x.shape(), describe(parameter));
  }
  if (wanted.is_fully_defined() && parameter.shape().is_fully_defined()) return parameter;
  // The reshape compares the extents when the graph runs. An extent of 1 would otherwise broadcast.
  return reshape_to_extents(parameter, {extent_of(x, -1)});
}

// A mean square that overflowed gives NaN. Its inverse root would be 0, and the result finite but wrong.
Tensor inverse_root(const Tensor& mean_squares, double epsilon) {
  return rsqrt(mean_squares + where(is_inf(mean_squares), std::numeric_limits<double>::quiet_NaN(),
                                    scalar(epsilon, mean_squares.dtype())));
}

/// Replaces each entry along the last axis by the mean of its group. `split` is the number of groups and their width.
Tensor mean_over_groups(const Tensor& x, const Tensors& split) {
  const Tensor grouped = split_axis(x, x.rank() - 1, split);
  const Tensor means = broadcast_to(reduce_mean(grouped, -1, {.keepdims = true}), dims_of(grouped));
  return reshape_to_extents(means, extents_between(x, 0));
}

}  // namespace

Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& scale, const Tensor& offset,
                  const NormalizationOptions& options) {
  constexpr std::string_view kName = "group_norm";
  check_input(kName, x, options.epsilon);
  if (x.rank() < 2) fail("{}: the input must be [batch, ..., channels], but has shape {}", kName, x.shape());
  if (groups < 1) fail("{}: groups must be positive, but is {}", kName, groups);
  const Tensor width =
      divide_extent(extent_of(x, -1), groups, "group_norm: to form the groups, the number of channels");
  const Tensors split = {scalar(groups, int64), width};
  const Tensor gain = per_channel(kName, "the scale", scale, x);
  const Tensor bias = per_channel(kName, "the offset", offset, x);

  // The moments are taken for each channel first, so that every pass over the input runs along all its channels.
  const Tensor rows = merge_axes(x, 1, x.rank() - 1);  // [batch, positions, channels]
  const Tensor centred = rows - mean_over_groups(reduce_mean(rows, 1, {.keepdims = true}), split);
  const Tensor variances = mean_over_groups(mean_square(centred, 1, {.keepdims = true}), split);
  // Without positions the variances are NaN, which must not reach the gradient of the scale.
  const Tensor factors = where(extent_of(rows, 1) > 0, inverse_root(variances, options.epsilon), 0) * gain;
  return reshape_to_extents(centred * factors + bias, extents_between(x, 0));
}

Tensor rms_norm(const Tensor& x, const Tensor& scale, const RmsNormalizationOptions& options) {
  check_input("rms_norm", x, options.epsilon);
  if (x.rank() == 0) fail("rms_norm: the input must have an axis of channels, but is a scalar");
  const Tensor gain = per_channel("rms_norm", "the scale", scale, x);
  return x * inverse_root(mean_square(x, -1, {.keepdims = true}), options.epsilon) * gain;
}

}  // namespace tapeflow::nn
