// Helpers for ops that work along one axis.
#pragma once

#include "kernels/reduce/along_axis.hpp"
#include "tapeflow/extend/op_def.hpp"

namespace tapeflow {

/// A known shape as the extents before, of and after an axis, which is counted from the end if negative.
kernels::AroundAxis around_axis(const Shape& shape, int64_t axis);

/// The axis of the first input that a scalar input names, as a position from the front, if it is known.
std::optional<int> axis_input(const OpCall& call, int input);

/// The shape with one axis left out.
Shape without_axis(const Shape& shape, int64_t axis);

/// Throws if positions along an axis of that extent would not fit in `index_type`.
void require_room_for_positions(int64_t extent, DType index_type);

/// Like `visit_dtype`, for a dtype that is known not to be boolean.
template <class Body>
Kernel visit_numeric(DType dtype, const Body& body) {
  return visit_dtype(dtype, [&]<class T>() {
    return body.template operator()<std::conditional_t<std::same_as<T, bool>, uint8_t, T>>();
  });
}

/// Exchanges an axis with the last one, so a second call undoes the first. An error names `op`.
Tensor swap_with_last(const OpDef& op, const Tensor& x, int64_t axis);

}  // namespace tapeflow
