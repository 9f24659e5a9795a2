#include "lib/ops/support/op.hpp"

#include "lib/dispatch/computed_shape.hpp"

namespace tapeflow {
namespace {

bool may_broadcast(const Shape& narrow, const Shape& wide) {
  if (narrow.rank() > wide.rank()) return false;
  // Broadcasting aligns the last axes, so count from the end.
  for (int axis = -narrow.rank(); axis < 0; ++axis) {
    const int64_t from = narrow.dim(axis);
    const int64_t to = wide.dim(axis);
    if (from != 1 && from != to && from != Shape::kUnknown && to != Shape::kUnknown) return false;
  }
  return true;
}

}  // namespace

std::vector<Input> inputs_of(const Tensors& list, std::initializer_list<Input> rest) {
  std::vector<Input> inputs;
  inputs.reserve(list.size() + rest.size());
  inputs.insert(inputs.end(), list.begin(), list.end());
  inputs.insert(inputs.end(), rest);
  return inputs;
}

Tensor scalar(const Operand& number, DType dtype) { return number.tensor(dtype); }

Tensor dims_of(const Tensor& x) {
  const Shape known = x.shape();
  if (known.is_fully_defined()) return IntList(known).tensor();
  return shape(x, int64);
}

Shape like_first_input(const OpCall& call) { return call.shape(0); }

int normalize_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail("the axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Shape merge_shapes(const Shape& a, const Shape& b, std::string_view what) {
  if (!a.is_compatible_with(b)) fail("{} must be equal, but are {} and {}", what, a, b);
  Shape merged = a;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.dim(axis) == Shape::kUnknown) merged.set(axis, b.dim(axis));
  }
  return merged;
}

void require_broadcast(const Shape& narrow, const Shape& wide, std::string_view what) {
  if (!may_broadcast(narrow, wide)) fail("{} {} does not broadcast to {}", what, narrow, wide);
}

void require_floating(std::string_view function, const Tensor& x) {
  if (!is_floating(x.dtype())) fail("{}: the input is {}; cast it to a floating dtype", function, describe(x));
}

void require_rank(const OpCall& call, int input, int rank, std::string_view what) {
  const Shape& shape = call.shape(input);
  if (shape.rank() != rank) fail("{} must have rank {}, but has shape {}", what, rank, shape);
}

std::optional<int64_t> int_input(const OpCall& call, int input, std::string_view what) {
  const Shape& shape = call.shape(input);
  if (shape.rank() > 0 && !shape.is_compatible_with({1})) fail("{} must be a scalar, but has shape {}", what, shape);
  const Tensor* value = call.value(input);
  if (value == nullptr) return std::nullopt;
  return value->item<int64_t>();
}

Shape shape_input(const OpCall& call, int input) {
  require_rank(call, input, 1, "a shape");
  const int64_t rank = call.shape(input).dim(0);
  if (rank == Shape::kUnknown) fail("the length of a shape must be known while the graph is built");
  if (rank > Shape::kMaxRank) fail("a shape cannot have {} axes: the highest rank is {}", rank, Shape::kMaxRank);

  const auto dims = call.ints(input);
  if (!dims) return known_extents(call, input, rank);
  for (const int64_t extent : *dims) {
    if (extent < 0) fail("the shape {} has a negative extent", list_to_string(*dims));
  }
  return *dims;
}

}  // namespace tapeflow
