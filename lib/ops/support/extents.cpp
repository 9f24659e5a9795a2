#include "lib/ops/support/extents.hpp"

#include <algorithm>

#include "lib/core/tensor_impl.hpp"
#include "lib/dispatch/tracer.hpp"
#include "lib/scalars/scalar_call.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"

namespace tapeflow {

Shape sub_shape(const Shape& shape, int begin, int end) {
  return Shape(shape.dims().subspan(begin, std::min(end, shape.rank()) - begin));
}

Shape joined(std::initializer_list<Shape> shapes) {
  Shape result;
  for (const Shape& shape : shapes) {
    for (const int64_t extent : shape) result.push_back(extent);
  }
  return result;
}

Shape unknown_shape(int64_t rank) { return std::vector<int64_t>(rank, kUnknown); }

int64_t add_extents(int64_t a, int64_t b) {
  if (a == kUnknown || b == kUnknown) return kUnknown;
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail("an extent of {} + {} is too large", a, b);
  return sum;
}

int64_t multiply_extents(int64_t a, int64_t b) {
  if (a == kUnknown || b == kUnknown) return kUnknown;
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail("an extent of {} * {} is too large", a, b);
  return product;
}

int axis_of(std::string_view function, int64_t axis, const Tensor& x) {
  if (axis < -x.rank() || axis >= x.rank()) fail("{}: the axis {} is out of range for {}", function, axis, x.shape());
  return normalize_axis(axis, x.rank());
}

void require_entry_per_axis(const OpCall& call, int input, const Shape& shape, std::string_view what) {
  if (!call.shape(input).is_compatible_with({shape.rank()})) {
    fail("{} must have an entry for each axis of {}, but has shape {}", what, shape, call.shape(input));
  }
}

Tensor widen_indices(const Tensor& indices) {
  if (indices.dtype() != int32) return indices;
  return indices.is_symbolic() ? cast(indices, int64) : convert_tensor(indices, int64);
}

Tensor narrow_extents(std::string_view what, const Tensor& extents) {
  if (!is_integer(extents.dtype())) fail("{} must hold integers, but is {}", what, describe(extents));
  if (extents.dtype() == int32) return extents;

  const Tensor* known = known_value(extents);
  if (known == nullptr) {
    // A cast alone would wrap a huge extent around to a valid one.
    const Tensor narrow = cast(extents, int32);
    return where(cast(narrow, extents.dtype()) == extents, narrow, -1);
  }

  const auto wide = known->to_vector<int64_t>();
  if (!std::all_of(wide.begin(), wide.end(), std::in_range<int32_t, int64_t>)) {
    fail("{} {} is too large: it must fit in int32", what, list_to_string(wide));
  }
  return extents.is_symbolic() ? cast(extents, int32) : convert_tensor(extents, int32);
}

std::vector<int64_t> fixed_ints(const Tensor& tensor) {
  if (!tensor.is_symbolic()) return tensor.to_vector<int64_t>();
  return symbol_of(tensor)->graph->specialize(tensor).to_vector<int64_t>();
}

uint32_t axis_mask(const std::vector<int64_t>& axes, const Shape& shape) {
  uint32_t mask = 0;
  for (const int64_t axis : axes) {
    const uint32_t bit = 1U << normalize_axis(axis, shape.rank());
    if ((mask & bit) != 0) fail("the axes {} of {} name one axis twice", list_to_string(axes), shape);
    mask |= bit;
  }
  return mask;
}

Tensor dims_between(const Tensor& x, int begin, int end) {
  const Shape known = sub_shape(x.shape(), begin, end);
  if (known.is_fully_defined()) return IntList(known).tensor();
  return slice(shape(x, int64), begin, known.rank());
}

Tensor extent_of(const Tensor& x, int axis) {
  const int64_t known = x.shape().dim(axis);
  if (known != kUnknown) return scalar(known, int64);
  return shape(x, int64)(axis);
}

Kernel read_part(const OpCall& call, const kernels::StridedLayout& part) {
  return [copy = kernels::StridedCopy(part, part.packed(), item_bytes(call))](Buffers buffers) {
    copy(buffers.in<void>(0), buffers.out<void>());
  };
}

Kernel write_part(const OpCall& call, const kernels::StridedLayout& part, int input, std::optional<int> fill) {
  const int64_t bytes = item_bytes(call);
  const kernels::StridedCopy copy(part.packed(), part, bytes);
  return [=, count = call.output_shape().num_elements()](Buffers buffers) {
    const void* fill_item = fill ? buffers.in<void>(*fill) : nullptr;
    kernels::fill_items(fill_item, bytes, count, buffers.out<void>());
    copy(buffers.in<void>(input), buffers.out<void>());
  };
}

namespace {

/// Calls `body` with the position of each item of `part`: first in the whole array, and then in a packed copy.
void for_each_item(ScalarCall& call, const kernels::StridedLayout& part,
                   const std::function<void(const Position&, const Position&)>& body) {
  std::vector<int64_t> extents;
  for (int axis = 0; axis < part.rank; ++axis) extents.push_back(part.axes[axis].size);
  call.for_each(std::span<const int64_t>(extents), [&](const Indices& at) {
    Position in_whole = part.offset;
    Position in_copy;
    for (int axis = 0; axis < part.rank; ++axis) {
      in_whole = in_whole + at[axis] * part.axes[axis].stride;
      in_copy = in_copy * extents[axis] + at[axis];
    }
    body(in_whole, in_copy);
  });
}

}  // namespace

void read_part_form(ScalarCall& call, const kernels::StridedLayout& part) {
  for_each_item(call, part, [&](const Position& in_whole, const Position& in_copy) {
    call.output().flat().set({in_copy}, call.input(0).flat()({in_whole}));
  });
}

void write_part_form(ScalarCall& call, const kernels::StridedLayout& part, int input, std::optional<int> fill) {
  call.fill(call.output(), fill ? call.input(*fill)({}) : call.constant(0, call.output_dtype()));
  for_each_item(call, part, [&](const Position& in_whole, const Position& in_copy) {
    call.output().flat().set({in_whole}, call.input(input).flat()({in_copy}));
  });
}

}  // namespace tapeflow
