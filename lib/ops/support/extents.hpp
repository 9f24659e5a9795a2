// Arithmetic on shapes whose extents may be unknown, for the ops that move elements.
#pragma once

#include "kernels/movement/strided_copy.hpp"
#include "lib/ops/support/op.hpp"

namespace tapeflow {

inline constexpr int64_t kUnknown = Shape::kUnknown;

/// The axes from `begin` up to `end`, or to the last.
Shape sub_shape(const Shape& shape, int begin, int end = Shape::kMaxRank);

/// The axes of each shape in turn.
Shape joined(std::initializer_list<Shape> shapes);

/// A shape of which only the rank is known.
Shape unknown_shape(int64_t rank);

/// Whether two extents are known to differ.
constexpr bool differ(int64_t a, int64_t b) { return a != b && a != kUnknown && b != kUnknown; }

/// Unknown if either is. Throws on overflow.
int64_t add_extents(int64_t a, int64_t b);
int64_t multiply_extents(int64_t a, int64_t b);

/// `normalize_axis` for a typed function, whose name the error carries.
int axis_of(std::string_view function, int64_t axis, const Tensor& x);

/// Throws unless an input, called `what`, is a vector with an entry for each axis of `shape`.
void require_entry_per_axis(const OpCall& call, int input, const Shape& shape, std::string_view what);

/// An int32 tensor as int64; any other as it is. Concrete ones stay concrete, so that shape rules can read them.
Tensor widen_indices(const Tensor& indices);

/// Extents, called `what`, as int32; concrete ones stay concrete. One that does not fit throws, or in a graph becomes
/// -1 for its op to refuse.
Tensor narrow_extents(std::string_view what, const Tensor& extents);

/// The values of an integer tensor that decides which nodes are made. Throws if a graph cannot know them.
std::vector<int64_t> fixed_ints(const Tensor& tensor);

/// A bit for each of the axes of `shape`. Throws if one is out of range or named twice.
uint32_t axis_mask(const std::vector<int64_t>& axes, const Shape& shape);

/// The extents of some axes of `x` as an int64 vector, which is concrete if they are known.
Tensor dims_between(const Tensor& x, int begin, int end = Shape::kMaxRank);

/// The extent of one axis as an int64 scalar, likewise.
Tensor extent_of(const Tensor& x, int axis);

/// The bytes of one element of the first output.
inline int64_t item_bytes(const OpCall& call) { return static_cast<int64_t>(size_of(call.output_dtype())); }

/// A kernel whose output is the part of the first input that `part` describes.
Kernel read_part(const OpCall& call, const kernels::StridedLayout& part);

/// A kernel whose output is zero, or the scalar input `fill`, but for `part`, which takes the values of `input`.
Kernel write_part(const OpCall& call, const kernels::StridedLayout& part, int input, std::optional<int> fill = {});

}  // namespace tapeflow
