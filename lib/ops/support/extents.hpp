// Arithmetic on shapes whose extents may be unknown, and other helpers for the ops that move elements.
#pragma once

#include "kernels/movement/strided_copy.hpp"
#include "lib/ops/support/op.hpp"

namespace tapeflow {

inline constexpr int64_t kUnknown = Shape::kUnknown;

/// The axes from `begin` up to `end`, or to the last.
Shape sub_shape(const Shape& shape, int begin, int end = Shape::kMaxRank);

/// The concatenation of the shapes.
Shape joined(std::initializer_list<Shape> shapes);

/// A shape of which only the rank is known.
Shape unknown_shape(int64_t rank);

/// Whether two extents are known to differ.
constexpr bool differ(int64_t a, int64_t b) { return a != b && a != kUnknown && b != kUnknown; }

/// The result is unknown if either extent is. Throws on overflow.
int64_t add_extents(int64_t a, int64_t b);
int64_t multiply_extents(int64_t a, int64_t b);

/// Like `normalize_axis`, for use outside a shape rule: the error names `function`.
int axis_of(std::string_view function, int64_t axis, const Tensor& x);

/// Throws unless an input, called `what`, is a vector with an entry for each axis of `shape`.
void require_entry_per_axis(const OpCall& call, int input, const Shape& shape, std::string_view what);

/// Converts an int32 tensor to int64, and returns any other as it is. A concrete tensor stays concrete even in graph
/// mode, so that shape rules can read it.
Tensor widen_indices(const Tensor& indices);

/// Converts a tensor of extents, called `what` in errors, to int32. A concrete tensor stays concrete. Throws if an
/// extent is known and does not fit. If it is unknown until the graph runs, an extent that does not fit becomes -1, so
/// that the op which reads it throws.
Tensor narrow_extents(std::string_view what, const Tensor& extents);

/// The values of an integer tensor that are needed while the graph is built, as for an attribute. Throws if the graph
/// cannot know them.
std::vector<int64_t> fixed_ints(const Tensor& tensor);

/// A mask in which bit `i` is set if `axes` names axis `i` of `shape`. Throws if an axis is out of range or repeated.
uint32_t axis_mask(const std::vector<int64_t>& axes, const Shape& shape);

/// The extents of some axes of `x` as an int64 vector, which is concrete if they are known.
Tensor dims_between(const Tensor& x, int begin, int end = Shape::kMaxRank);

/// The extent of one axis of `x` as an int64 scalar, which is concrete if it is known.
Tensor extent_of(const Tensor& x, int axis);

/// The bytes of one element of the first output.
inline int64_t item_bytes(const OpCall& call) { return static_cast<int64_t>(size_of(call.output_dtype())); }

/// A kernel that copies `part` of the first input to the output.
Kernel read_part(const OpCall& call, const kernels::StridedLayout& part);

/// A kernel that fills the output with zeros, or with the scalar input `fill`, and then copies `input` into `part`.
Kernel write_part(const OpCall& call, const kernels::StridedLayout& part, int input, std::optional<int> fill = {});

/// The scalar forms of those two kernels.
void read_part_form(detail::ScalarCall& call, const kernels::StridedLayout& part);
void write_part_form(detail::ScalarCall& call, const kernels::StridedLayout& part, int input,
                     std::optional<int> fill = {});

}  // namespace tapeflow
