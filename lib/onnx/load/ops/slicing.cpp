// Ops that cut a block out of a tensor, or pad it.
#include <algorithm>

#include "lib/onnx/load/translation.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"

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

// What to add before and after each stored axis. A negative amount removes elements.
struct Margins {
  explicit Margins(int rank) : before(rank, 0), after(rank, 0) {}

  Extents before;
  Extents after;
};

Tensor cropped(const Tensor& x, const Margins& margins) {
  Extents begin;
  Extents size;
  for (int axis = 0; axis < x.rank(); ++axis) {
    begin.push_back(max(0 - margins.before[axis], 0));
    size.push_back(extent_at(x, axis) - begin.back() + min(margins.after[axis], 0));
    if (size.back().is_known() && size.back().number() < 0) fail("it removes more than all of {}", x.shape());
  }
  const auto adds = [](const Extent& amount) { return amount.is_known() && amount.number() >= 0; };
  if (std::ranges::all_of(margins.before, adds) && std::ranges::all_of(margins.after, adds)) return x;
  return slice(x, as_tensor(begin), as_tensor(size));
}

Tensor padded_with(const Tensor& whole, const Margins& margins, const Tensor& filling) {
  const Tensor x = cropped(whole, margins);
  Extents amounts;
  Extents result;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Extent before = max(margins.before[axis], 0);
    const Extent after = max(margins.after[axis], 0);
    amounts.insert(amounts.end(), {before, after});
    result.push_back(before + extent_at(x, axis) + after);
  }
  if (std::ranges::all_of(amounts, [](const Extent& amount) { return amount.is(0); })) return x;
  const Tensor pairs = reshape(as_tensor(amounts), {x.rank(), 2});
  return with_shape(filling.defined() ? pad(x, pairs, filling) : pad(x, pairs), known_shape(result));
}

// The elements of an axis that these positions show, which may lie outside it.
Tensor shown_positions(const Tensor& positions, const Extent& extent, const std::string& mode) {
  if (mode == "edge") return clip_by_value(positions, 0, (extent - 1).tensor());
  if (mode == "wrap") return floormod(positions, extent.tensor());
  const Tensor period = max(2 * extent - 2, 1).tensor();
  const Tensor phase = floormod(positions, period);
  return minimum(phase, period - phase);
}

Tensor padded_from_itself(const Tensor& whole, const Margins& margins, const std::string& mode) {
  Tensor x = cropped(whole, margins);
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    const Extent before = max(margins.before[axis], 0);
    const Extent after = max(margins.after[axis], 0);
    if (before.is(0) && after.is(0)) continue;
    const Extent extent = extent_at(x, axis);
    const Tensor positions = range((0 - before).tensor(), (extent + after).tensor());
    x = gather(x, shown_positions(positions, extent, mode), axis);
  }
  return x;
}

Translation pad_input(Attributes& attributes) {
  const std::string mode = attributes.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const IntegersArgument pads(attributes, "pads", 1, 11);
  const double old_filling = attributes.opset() < 11 ? attributes.real("value", 0) : 0;
  return [=](const Call& call) {
    const Value& x = call[0];
    const Integers axes = call.has(3) ? call[3].known_integers() : plain_order(x.rank());
    const Extents amounts = pads(call).integers();
    if (amounts.size() != 2 * axes.size()) fail("{} axes cannot have {} pads", axes.size(), amounts.size());
    Margins margins(x.rank());
    for (size_t i = 0; i < axes.size(); ++i) {
      margins.before[x.stored_axis(axes[i])] = amounts[i];
      margins.after[x.stored_axis(axes[i])] = amounts[axes.size() + i];
    }
    if (mode != "constant") return x.with_stored(padded_from_itself(x.stored(), margins, mode));

    Tensor filling = old_filling == 0 ? Tensor() : Operand(old_filling).tensor(x.dtype());
    if (call.has(2)) filling = reshape_to(call.tensor(2), {});
    return x.with_stored(padded_with(x.stored(), margins, filling));
  };
}

// Of an odd amount to add or to remove, the end gets one more.
Translation center_crop_pad(Attributes& attributes) {
  return [given_axes = attributes.find<Integers>("axes")](const Call& call) {
    const Value& x = call[0];
    const Integers axes = given_axes.value_or(plain_order(x.rank()));
    const Extents wanted = call[1].integers();
    if (wanted.size() != axes.size()) fail("{} axes cannot have {} extents", axes.size(), wanted.size());
    Margins margins(x.rank());
    for (size_t i = 0; i < axes.size(); ++i) {
      const Extent growth = wanted[i] - x.extent(axes[i]);
      const Extent before = max(growth, 0) / 2 - max(0 - growth, 0) / 2;
      margins.before[x.stored_axis(axes[i])] = before;
      margins.after[x.stored_axis(axes[i])] = growth - before;
    }
    return x.with_stored(padded_with(x.stored(), margins, {}));
  };
}

Translation triangle(Attributes& attributes) {
  return [is_upper = attributes.flag("upper", true)](const Call& call) {
    const Tensor x = call.tensor(0);
    const Tensor offset = (call.has(1) ? Extent(call.tensor(1)) : 0).tensor();
    const Tensor diagonals = range(call[0].extent(-1).tensor()) - expand_dims(range(call[0].extent(-2).tensor()), 1);
    return where(is_upper ? diagonals >= offset : diagonals <= offset, x, zeros({}, x.dtype()));
  };
}

constexpr Row kSlicingRows[] = {
    {"CenterCropPad", 2, center_crop_pad},
    {"Pad", {1, 4}, pad_input},
    {"Slice", {1, 5}, slice_input, 1, Kind::moves_first},
    {"Trilu", {1, 2}, triangle},
};

}  // namespace

Rows slicing_rows() { return kSlicingRows; }

}  // namespace tapeflow::onnx
