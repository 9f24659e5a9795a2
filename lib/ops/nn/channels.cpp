#include "lib/ops/nn/channels.hpp"

#include <cmath>

#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/folding.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {

int channel_axis(const OpAttributes& op, int rank) {
  return op.attr<std::string>("data_format").starts_with("NC") ? 1 : rank - 1;
}

void require_per_channel(const OpCall& call, int input, std::string_view what, const Shape& x, int axis) {
  if (x.rank() == 0) fail("the input must have an axis of channels, but is a scalar");
  const Shape wanted = {x.dim(axis)};
  if (!call.shape(input).is_compatible_with(wanted)) {
    fail("{} must have shape {} to match the channels of {}, but has shape {}", what, wanted, x, call.shape(input));
  }
}

void require_epsilon(const OpCall& call) {
  const auto epsilon = call.attr<double>("epsilon");
  if (!std::isfinite(epsilon) || epsilon < 0) fail("epsilon is {}, but must be finite and not negative", epsilon);
}

Tensor normalize_with_moments(const FusedCall& call, const Tensor& mean, const Tensor& variance) {
  const Tensor& x = call.input(0);
  const Tensor& scale = call.input(1);
  const Tensor& offset = call.input(2);
  return (x - mean) * (rsqrt(variance + call.attr<double>("epsilon")) * scale) + offset;
}

Tensor aligned_with_channels(const BatchedCall& call, int input, int axis) {
  const int rank = call.example_shape(0).rank();
  const int position = normalize_axis(axis, rank);
  Tensors extents(rank, scalar(1, int64));
  extents[position] = extent_of(call.input(0), position - rank);
  if (call.is_batched(input)) extents.insert(extents.begin(), call.batch_size());
  return reshape_to_extents(call.input(input), extents);
}

Tensor channel_sums(const Tensor& x, int axis) {
  std::vector<int64_t> others;
  for (int other = 0; other < x.rank(); ++other) {
    if (other != normalize_axis(axis, x.rank())) others.push_back(other);
  }
  return reduce_sum(x, others);
}

}  // namespace tapeflow
