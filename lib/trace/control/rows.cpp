#include "lib/trace/control/rows.hpp"

#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/gradient_sum.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {

FlaggedRows FlaggedRows::of(const Cotangent& gradient) {
  const Tensor indices = gradient.indices.defined() ? gradient.indices : range(extent_of(gradient.values, 0));
  const Tensor& connected = gradient.flags[kConnected];
  const Tensor is_present = broadcast_to(connected.defined() ? connected : scalar(true, boolean), dims_of(indices));
  return {.values = gradient.values, .indices = indices, .is_present = with_known_shape(is_present, indices.shape())};
}

FlaggedRows FlaggedRows::take(const Tensor*& next) {
  const Tensor* first = next;
  next += kNumTensors;
  return {.values = first[0], .indices = first[1], .is_present = first[2]};
}

Cotangent present_rows(const FlaggedRows& rows) {
  const Tensor positions = present_positions(rows.is_present);
  return {.values = gather(rows.values, positions), .indices = gather(rows.indices, positions)};
}

}  // namespace tapeflow
