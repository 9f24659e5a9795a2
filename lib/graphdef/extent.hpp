// Arithmetic on extents that a graph may not know yet. What follows from known extents alone is known too.
#pragma once

#include <vector>

#include "lib/ops/support/extent_formula.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow::graphdef {

/// An integer: a number, or an int64 scalar that a graph computes.
class Extent {
 public:
  Extent(int64_t number) : tensor_(Operand(number).tensor()) {}
  explicit Extent(Tensor scalar) : tensor_(std::move(scalar)) {}

  const Tensor& tensor() const { return tensor_; }
  /// The number, or Shape::kUnknown.
  int64_t known() const { return tensor_.is_symbolic() ? Shape::kUnknown : tensor_.item<int64_t>(); }

  friend Extent operator+(const Extent& a, const Extent& b) { return combine(add, a, b); }
  friend Extent operator-(const Extent& a, const Extent& b) { return combine(subtract, a, b); }
  friend Extent operator*(const Extent& a, const Extent& b) { return combine(multiply, a, b); }
  /// Rounds down.
  friend Extent operator/(const Extent& a, const Extent& b) { return combine(floordiv, a, b); }
  friend Extent min(const Extent& a, const Extent& b) { return combine(minimum, a, b); }
  friend Extent max(const Extent& a, const Extent& b) { return combine(maximum, a, b); }

  /// The same integer. It throws if that is below `least`, at the latest when the graph runs.
  Extent at_least(int64_t least, const std::string& what) const {
    const std::string message = what + " must be at least " + std::to_string(least) + ", but is {}";
    return Extent(compute_extent({tensor_}, [&] { return ensure(tensor_, tensor_ >= least, message, {tensor_}); }));
  }

 private:
  static Extent combine(Tensor (*op)(Operand, Operand), const Extent& a, const Extent& b) {
    return Extent(compute_extent({a.tensor_, b.tensor_}, [&] { return op(a.tensor_, b.tensor_); }));
  }

  Tensor tensor_;
};

using Extents = std::vector<Extent>;

inline Extent extent_at(const Tensor& x, int64_t axis) {
  const int64_t known = x.shape().dim(axis);
  return known != Shape::kUnknown ? Extent(known) : Extent(shape(x, int64)(axis));
}

/// The extents of all but the last `dropped` axes of `x`, and then `last`.
inline Extents extents_of(const Tensor& x, int dropped = 0, const Extents& last = {}) {
  Extents extents;
  for (int axis = 0; axis < x.rank() - dropped; ++axis) extents.push_back(extent_at(x, axis));
  extents.insert(extents.end(), last.begin(), last.end());
  return extents;
}

inline Shape known_shape(const Extents& extents) {
  Shape shape;
  for (const Extent& extent : extents) shape.push_back(extent.known());
  return shape;
}

/// The integers as an int64 vector, which is concrete if they all are known.
inline Tensor as_vector(const Extents& extents) {
  Tensors scalars;
  for (const Extent& extent : extents) scalars.push_back(extent.tensor());
  return scalars.empty() ? IntList().tensor() : compute_extent(scalars, [&] { return stack(scalars); });
}

/// Tells a graph those of the extents of `x` that are known.
inline Tensor with_extents(const Tensor& x, const Extents& extents) {
  const Shape known = known_shape(extents);
  return x.shape() == known ? x : ensure_shape(x, known);
}

inline Tensor reshape_to(const Tensor& x, const Extents& extents) {
  return with_extents(reshape(x, as_vector(extents)), extents);
}

/// Views `count` axes from `first` on as others, whose extents are `parts`.
inline Tensor replace_axes(const Tensor& x, int first, int count, const Extents& parts) {
  Extents extents = extents_of(x, x.rank() - first, parts);
  for (int axis = first + count; axis < x.rank(); ++axis) extents.push_back(extent_at(x, axis));
  return reshape_to(x, extents);
}

/// Views an axis and the next as one.
inline Tensor merge_with_next(const Tensor& x, int axis) {
  return replace_axes(x, axis, 2, {extent_at(x, axis) * extent_at(x, axis + 1)});
}

/// Pads one axis with zeros.
inline Tensor pad_axis(const Tensor& x, int axis, const Extent& before, const Extent& after) {
  Extents amounts(2 * int64_t{x.rank()}, 0);
  amounts[2 * int64_t{axis}] = before;
  amounts[2 * int64_t{axis} + 1] = after;
  Extents extents = extents_of(x);
  extents[axis] = before + extents[axis] + after;
  return with_extents(pad(x, reshape(as_vector(amounts), {x.rank(), 2})), extents);
}

}  // namespace tapeflow::graphdef
