// Shape, the sizes of a tensor's axes.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace tapeflow {

/// An entry of a braced list of integers. It accepts any integer type, so `{v.size(), 3}` needs no casts.
struct Integer {
  /// Converts from any integer.
  template <std::integral T>
  constexpr Integer(T number) : value(static_cast<int64_t>(number)) {}
  int64_t value;  ///< The number.
};

/// The size of each axis of a tensor, outermost first, for up to eight axes. In a traced function or a Graph a size may
/// be unknown, which is written -1. The number of axes is always known.
class Shape {
 public:
  static constexpr int kMaxRank = 8;  ///< The most axes that a tensor can have.
  /// Stands for a size that is not known until a graph runs.
  static constexpr int64_t kUnknown = -1;

  /// Makes the shape of a scalar, which has no axes.
  constexpr Shape() = default;
  /// Makes a shape from its sizes. Throws if there are more than eight, or if one is below -1.
  Shape(std::initializer_list<Integer> dims);
  Shape(const std::vector<int64_t>& dims);
  explicit Shape(std::span<const int64_t> dims);

  /// The number of axes.
  int rank() const { return rank_; }
  /// The size of an axis. A negative axis counts from the end. Throws if the axis is out of range or its size is
  /// unknown.
  int64_t operator[](int64_t axis) const;
  /// Like `operator[]`, but returns -1 for an unknown size.
  int64_t dim(int64_t axis) const;
  /// The product of the sizes. Throws if one is unknown, or if the product of those that are not 0 exceeds 2^48.
  int64_t num_elements() const;

  /// Whether every size is known.
  bool is_fully_defined() const;
  /// Whether the two shapes could be equal once their unknown sizes are known.
  bool is_compatible_with(const Shape& other) const;

  /// A view of the sizes, with -1 for unknown ones. It points into this object, so calling it on a temporary does not
  /// compile.
  std::span<const int64_t> dims() const& { return {dims_, static_cast<size_t>(rank_)}; }
  std::span<const int64_t> dims() const&& = delete;
  /// A copy of the sizes.
  std::vector<int64_t> to_vector() const;
  /// An iterator to the first size.
  const int64_t* begin() const { return dims_; }
  /// An iterator past the last size.
  const int64_t* end() const { return dims_ + rank_; }

  /// Appends an innermost axis of the given size.
  void push_back(int64_t extent);
  /// Replaces the size of an axis. A negative axis counts from the end.
  void set(int64_t axis, int64_t extent);

  /// Whether the ranks and the sizes are equal. Two unknown sizes compare equal, though they may differ at run time.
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

/// Formats the shape, as in "[32, 784]".
std::string to_string(const Shape& shape);

}  // namespace tapeflow
#pragma GCC visibility pop
