// NonMaxSuppression. One loop serves all images and classes: each step takes the best box that is left of each.
#include "lib/onnx/load/translation.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/graph/control_flow.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/order.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::onnx {
namespace {

// The lower and the upper corners, each [..., 2].
struct Boxes {
  Tensor lower;
  Tensor upper;

  Tensor areas() const { return reduce_prod(maximum(upper - lower, 0), -1); }
};

Boxes read_boxes(const Tensor& numbers, bool has_centers) {
  const Tensors halves = split(numbers, 2, -1);
  if (has_centers) return {halves[0] - halves[1] / 2, halves[0] + halves[1] / 2};
  return {minimum(halves[0], halves[1]), maximum(halves[0], halves[1])};
}

// Whether the intersection over the union is above the threshold.
Tensor overlap(const Boxes& a, const Boxes& b, const Tensor& threshold) {
  const Tensor shared = Boxes{maximum(a.lower, b.lower), minimum(a.upper, b.upper)}.areas();
  return (shared > 0) & (shared / (a.areas() + b.areas() - shared) > threshold);
}

Translation suppress(Attributes& attributes) {
  return [has_centers = attributes.flag("center_point_box")](const Call& call) {
    const Tensor numbers = stop_gradient(ensure_shape(call.tensor(0), {-1, -1, 4}));
    const Tensor scores =
        stop_gradient(ensure_shape(call.tensor(1), {numbers.shape().dim(0), -1, numbers.shape().dim(1)}));
    const auto scalar = [&](size_t input, DType dtype) {
      return call.has(input) ? reshape_to(call.tensor(input), {}) : zeros({}, dtype);
    };
    const Tensor most = scalar(2, int64);
    const Tensor threshold = scalar(3, numbers.dtype());

    // From here on the boxes are [batch, classes, boxes], best first.
    const Tensor order = argsort(scores, -1, Direction::descending);
    const Tensor sorted = gather(numbers, order, {.axis = 1, .batch_dims = 1});
    const Boxes boxes = read_boxes(sorted, has_centers);
    const Tensor none = fill(shape(scores), false);
    const Tensor candidates =
        call.has(4) ? gather(scores, order, {.batch_dims = 2}) > scalar(4, scores.dtype()) : ~none;

    const auto goes_on = [&](const Tensors& state) { return (state[0] < most) & reduce_any(state[1]); };
    const auto take_best = [&](const Tensors& state) -> Tensors {
      const Tensor& is_left = state[1];
      const Tensor best = expand_dims(argmax(cast(is_left, int32), -1), -1);
      const Tensor is_best = is_left & (best == range(extent_at(scores, 2).tensor()));
      const Boxes taken = read_boxes(gather(sorted, best, {.batch_dims = 2}), has_centers);
      return {state[0] + 1, is_left & ~is_best & ~overlap(boxes, taken, threshold), state[2] | is_best};
    };
    const Tensor is_taken = while_loop(goes_on, take_best, {zeros({}, int64), candidates, none})[2];

    const Tensor places = where(is_taken);
    return concat({places(all, Slice{0, 2}), expand_dims(cast(gather_nd(order, places), int64), 1)}, 1);
  };
}

constexpr Row kSuppressionRows[] = {
    {"NonMaxSuppression", {2, 5}, suppress},
};

}  // namespace

Rows suppression_rows() { return kSuppressionRows; }

}  // namespace tapeflow::onnx
