// The indices of a tensor's `operator()`, as in `x(1, tf::Slice{0, 2}, tf::all)`.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>

#pragma GCC visibility push(default)
namespace tapeflow {

class Tensor;

/// Python's `start:stop:step`. An omitted bound extends to that end of the axis; a negative one counts from the end.
struct Slice {
  std::optional<int64_t> start = {};  ///< The first position.
  std::optional<int64_t> stop = {};   ///< The position at which to stop, which is excluded.
  int64_t step = 1;                   ///< Must not be 0. A negative step goes backwards.
};

/// A whole axis in an index (Python's `:`), and every axis in a reduction.
inline constexpr struct All {
} all;

/// Inserts an axis of extent 1.
inline constexpr struct NewAxis {
} newaxis;

/// As many whole axes as the other indices leave (Python's `...`).
inline constexpr struct Ellipsis {
} ellipsis;

namespace detail {

// One argument of a tensor's `operator()`.
struct Index {
  enum class Kind { position, tensor, slice, new_axis, ellipsis };

  template <std::integral T>
  Index(T at) : kind(Kind::position), position(static_cast<int64_t>(at)) {}
  Index(const Tensor& at) : kind(Kind::tensor), tensor(&at) {}
  Index(const Slice& range) : kind(Kind::slice), slice(range) {}
  Index(All /*tag*/) : kind(Kind::slice) {}
  Index(NewAxis /*tag*/) : kind(Kind::new_axis) {}
  Index(Ellipsis /*tag*/) : kind(Kind::ellipsis) {}

  Kind kind;
  int64_t position = 0;
  const Tensor* tensor = nullptr;
  Slice slice = {};
};

}  // namespace detail
}  // namespace tapeflow
#pragma GCC visibility pop
