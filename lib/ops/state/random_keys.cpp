#include "lib/ops/state/random_keys.hpp"

#include <algorithm>

#include "lib/ops/support/extents.hpp"

namespace tapeflow {
namespace {

// A key always takes a whole batch of Philox blocks, however few elements it gives.
constexpr int64_t kKeyCost = 256;
constexpr int64_t kElementCost = 8;

}  // namespace

Shape axes_of_keys(const OpCall& call) {
  const Shape& keys = call.shape(kRandomKeyInput);
  if (keys.rank() == 0 || differ(keys.dim(-1), 2)) {
    fail("the key must have shape [2], or [..., 2] for several, but has shape {}", keys);
  }
  return sub_shape(keys, 0, keys.rank() - 1);
}

Shape shape_with_part_per_key(const OpCall& call, int least_rank) {
  const Shape keys = axes_of_keys(call);
  const Shape& input = call.shape(0);
  const Shape leading = sub_shape(input, 0, keys.rank());
  if (input.rank() < keys.rank() + least_rank || !leading.is_compatible_with(keys)) {
    fail("an input of shape {} does not have a part for each of the keys {}", input, call.shape(kRandomKeyInput));
  }
  return joined({merge_shapes(leading, keys), sub_shape(input, keys.rank())});
}

PartPerKey::PartPerKey(const OpCall& call)
    : keys_(axes_of_keys(call).num_elements()),
      size_(call.output_shape().num_elements() / keys_),
      cost_(kKeyCost + kElementCost * std::max(size_, call.shape(0).num_elements() / keys_)) {}

}  // namespace tapeflow
