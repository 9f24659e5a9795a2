// Arithmetic on extents that a graph may not know until it runs, for the importers of other libraries' models.
#pragma once

#include <cstdint>
#include <vector>

#include "tapeflow/tensor.hpp"

namespace tapeflow {

/// An integer that is known now, or else a symbolic int64 scalar. Arithmetic on known ones adds no nodes to a trace.
class Extent {
 public:
  Extent(int64_t number) : number_(number) {}
  /// From an integer tensor of one element.
  explicit Extent(const Tensor& scalar);

  bool is_known() const { return !symbolic_.defined(); }
  /// Whether it is known to be `number`.
  bool is(int64_t number) const { return is_known() && number_ == number; }
  /// Whether both are known and equal, or both were read from the same axis of the same tensor.
  bool is_same_as(const Extent& other) const;
  /// Throws unless it is known.
  int64_t number() const;
  /// An int64 scalar, which is concrete if the extent is known.
  Tensor tensor() const;

 private:
  friend Extent extent_at(const Tensor& x, int64_t axis);

  int64_t number_ = 0;
  Tensor symbolic_;
  Tensor source_;  // The tensor of which it is an unknown extent, if any.
  int64_t source_axis_ = 0;
};

using Extents = std::vector<Extent>;

/// These throw if a known result overflows. Division and its remainder round down.
Extent operator+(const Extent& a, const Extent& b);
Extent operator-(const Extent& a, const Extent& b);
Extent operator*(const Extent& a, const Extent& b);
Extent operator/(const Extent& a, const Extent& b);
Extent operator%(const Extent& a, const Extent& b);
Extent max(const Extent& a, const Extent& b);
Extent min(const Extent& a, const Extent& b);

/// The product of the extents from `begin` up to `end`.
Extent product(const Extents& extents, size_t begin, size_t end);

Extent extent_at(const Tensor& x, int64_t axis);
Extents extents_of(const Tensor& x);

/// An int64 vector, which is concrete if all of the extents are known.
Tensor as_tensor(const Extents& extents);

/// The shape that has the known extents, and -1 for the others.
Shape known_shape(const Extents& extents);

/// Gives `x`, and tells a trace those of its extents that are known in `shape`.
Tensor with_shape(const Tensor& x, const Shape& shape);

/// Like `reshape` and `broadcast_to`, but they add no node if `x` is known to have that shape already.
Tensor reshape_to(const Tensor& x, const Extents& extents);
Tensor expand_to(const Tensor& x, const Extents& extents);

}  // namespace tapeflow
