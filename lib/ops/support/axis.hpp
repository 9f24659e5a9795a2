// Helpers for ops that work along one axis.
#pragma once

#include "kernels/reduce/along_axis.hpp"
#include "tapeflow/extend/op_def.hpp"

namespace tapeflow {

/// Views a known shape as [outer, extent, inner], with `axis` in the middle. A negative axis counts from the end.
kernels::AroundAxis around_axis(const Shape& shape, int64_t axis);

/// Reads a scalar input as an axis of the first input, and makes it non-negative. Gives nothing if it is not yet known.
std::optional<int> axis_input(const OpCall& call, int input);

/// The shape with one axis left out.
Shape without_axis(const Shape& shape, int64_t axis);

/// Throws if positions along an axis of that extent would not fit in `index_type`.
void require_room_for_positions(int64_t extent, DType index_type);

/// Like `visit_dtype`, for preparing the kernel of an op on numbers. `body` is not instantiated for bool, which throws.
template <class Body>
Kernel visit_numeric(DType dtype, const Body& body) {
  return visit_dtype(dtype, [&]<class T>() -> Kernel {
    if constexpr (std::same_as<T, bool>) {
      detail::refuse_dtype("visit_numeric", dtype);
    } else {
      return body.template operator()<T>();
    }
  });
}

/// Exchanges an axis with the last one, so a second call undoes the first. An error names `op`.
Tensor swap_with_last(const OpDef& op, const Tensor& x, int64_t axis);

/// Moves one axis to another position, and keeps the rest in order. Neither position may be negative.
Tensor with_axis_moved(const Tensor& x, int from, int to);

/// Appends axes of extent 1 until `x` has the given rank, so that it broadcasts along the first axes of another tensor.
Tensor with_trailing_axes(Tensor x, int rank);

/// The axes from `begin` up to `end`.
std::vector<int64_t> axes_between(int begin, int end);

}  // namespace tapeflow
