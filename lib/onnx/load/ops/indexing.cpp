#include "lib/onnx/load/ops/indexing.hpp"

#include <algorithm>

#include "lib/ops/support/extent_formula.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow::onnx {
namespace {

Values sliced(const Value& x, const Extents& starts, const Extents& ends, Integers axes, Integers steps) {
  if (axes.empty()) axes = plain_order(static_cast<int>(std::min<size_t>(starts.size(), Shape::kMaxRank)));
  if (steps.empty()) steps.assign(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
    fail("it has {} starts, {} ends, {} axes and {} steps", starts.size(), ends.size(), axes.size(), steps.size());
  }

  Extents begin(x.rank(), 0);
  Extents end(x.rank(), 0);
  Integers strides(x.rank(), 1);
  Shape known = x.stored().shape();
  int64_t whole_axes = (int64_t{1} << x.rank()) - 1;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = x.stored_axis(axes[i]);
    if ((whole_axes >> axis & 1) == 0) fail("the axes {} name one axis twice", list_to_string(axes));
    whole_axes &= ~(int64_t{1} << axis);
    // Going backwards from before the first element, Python takes nothing, and ONNX takes that element.
    begin[axis] = steps[i] < 0 ? max(starts[i], 0 - x.extent(axes[i])) : starts[i];
    end[axis] = ends[i];
    strides[axis] = steps[i];
    known.set(axis, Shape::kUnknown);
  }
  const Tensor part = strided_slice(x.stored(), as_tensor(begin), as_tensor(end), strides,
                                    {.begin_mask = whole_axes, .end_mask = whole_axes});
  return x.with_stored(with_shape(part, known));
}

Translation slice_input(Attributes& attributes) {
  const IntegersArgument starts(attributes, "starts", 1, 10);
  const IntegersArgument ends(attributes, "ends", 2, 10);
  const IntegersArgument axes(attributes, "axes", 3, 10);
  return [=](const Call& call) {
    return sliced(call[0], starts(call).integers(), ends(call).integers(),
                  axes.is_given(call) ? axes(call).known_integers() : Integers(),
                  call.has(4) ? call[4].known_integers() : Integers());
  };
}

Translation gather_slices(Attributes& attributes) {
  return [given_axis = attributes.integer("axis", 0)](const Call& call) {
    const Value& x = call[0];
    const int64_t axis = x.axis(given_axis);
    const Tensor indices = from_the_front(call[1], x.extent(axis));

    // The axes of the indices take the place of the gathered one, in the model's order and in the stored one.
    Order order;
    for (const int64_t old_axis : x.order()) {
      if (old_axis != axis) {
        order.push_back(old_axis < axis ? old_axis : old_axis + indices.rank() - 1);
        continue;
      }
      for (int i = 0; i < indices.rank(); ++i) order.push_back(axis + i);
    }
    return Value(gather(x.stored(), indices, x.stored_axis(axis)), order);
  };
}

constexpr Row kRows[] = {
    {"Gather", 2, gather_slices, 1, Kind::moves_first},
    {"Slice", {1, 5}, slice_input, 1, Kind::moves_first},
};

}  // namespace

Tensor from_the_front(const Value& indices, const Extent& extent) {
  if (!is_integer(indices.dtype())) fail("indices must be integers, not {}", indices.dtype());
  return compute_extent({indices.stored(), extent.tensor()}, [&] {
    const Tensor wide = cast(indices.tensor(), int64);
    return where((wide < 0) & (wide >= (0 - extent).tensor()), wide + extent.tensor(), wide);
  });
}

Rows indexing_rows() { return kRows; }

}  // namespace tapeflow::onnx
