// The extents of a tensor.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace tapeflow {

/// An entry of a braced list of integers. It takes any integer type, so `{v.size(), 3}` needs no casts.
struct Integer {
  /// From any integer.
  template <std::integral T>
  constexpr Integer(T number) : value(static_cast<int64_t>(number)) {}
  int64_t value;  ///< The number.
};

/// Up to eight extents, outermost first. In a graph an extent may be unknown, written -1; the rank is always known.
class Shape {
 public:
  static constexpr int kMaxRank = 8;       ///< The most axes that a tensor can have.
  static constexpr int64_t kUnknown = -1;  ///< An extent that is not known until a graph runs.

  /// The shape of a scalar.
  constexpr Shape() = default;
  /// Throws for more than eight extents or one below -1.
  Shape(std::initializer_list<Integer> dims);
  Shape(const std::vector<int64_t>& dims);
  explicit Shape(std::span<const int64_t> dims);

  /// The number of axes.
  int rank() const { return rank_; }
  /// The extent of an axis, counted from the end if negative. Throws if it is out of range or unknown.
  int64_t operator[](int64_t axis) const;
  /// Like `[]`, but gives -1 for an unknown extent.
  int64_t dim(int64_t axis) const;
  /// The product of the extents. Throws if one is unknown, or if the product of those that are not 0 exceeds 2^48.
  int64_t num_elements() const;

  /// Whether every extent is known.
  bool is_fully_defined() const;
  /// Whether the two could be equal once their unknown extents are known.
  bool is_compatible_with(const Shape& other) const;

  /// The extents, with -1 for unknown ones. The span points into this object, so it cannot be taken of a temporary.
  std::span<const int64_t> dims() const& { return {dims_, static_cast<size_t>(rank_)}; }
  std::span<const int64_t> dims() const&& = delete;
  /// A copy of the extents.
  std::vector<int64_t> to_vector() const;
  /// Iterates over the extents.
  const int64_t* begin() const { return dims_; }
  const int64_t* end() const { return dims_ + rank_; }

  /// Adds an innermost axis.
  void push_back(int64_t extent);
  /// Replaces the extent of an axis, counted from the end if negative.
  void set(int64_t axis, int64_t extent);

  /// Whether the ranks and extents are equal. Two unknown extents compare equal, though they may differ at run time.
  friend bool operator==(const Shape& a, const Shape& b) {
    if (a.rank_ != b.rank_) return false;
    for (int axis = 0; axis < a.rank_; ++axis) {
      if (a.dims_[axis] != b.dims_[axis]) return false;
    }
    return true;
  }

 private:
  int rank_ = 0;
  int64_t dims_[kMaxRank] = {};
};

/// A list of shapes.
using Shapes = std::vector<Shape>;

/// As in "[32, 784]".
std::string to_string(const Shape& shape);

}  // namespace tapeflow
#pragma GCC visibility pop
