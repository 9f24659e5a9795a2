// Slices and the other special indices, as in `x(1, tf::Slice{0, 2}, tf::all)`.
//
// See docs/guide/indexing.md for examples.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>

#pragma GCC visibility push(default)
namespace tapeflow {

class Tensor;

/// A range of positions along an axis, like Python's `start:stop:step`. An omitted bound extends to that end of the
/// axis, and a negative one counts from the end. A bound that is too large stops at the end.
struct Slice {
  std::optional<int64_t> start = {};  ///< The first position.
  std::optional<int64_t> stop = {};   ///< The position at which to stop, which is excluded.
  int64_t step = 1;  ///< The distance between positions, which must not be 0. A negative step goes backwards.
};

/// The type of `all`.
struct All {};
/// As an index, it selects a whole axis, like Python's `:`. As the axes of a reduction, it stands for every axis.
inline constexpr All all{};

/// The type of `newaxis`.
struct NewAxis {};
/// As an index, it inserts an axis of size 1.
inline constexpr NewAxis newaxis{};

/// The type of `ellipsis`.
struct Ellipsis {};
/// As an index, it stands for all the axes that the other indices leave, like Python's `...`.
inline constexpr Ellipsis ellipsis{};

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
