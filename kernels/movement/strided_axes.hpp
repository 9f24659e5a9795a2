// The index arithmetic for walking several strided arrays in step, shared by broadcasts, copies and batched products.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace tapeflow::kernels {

/// One axis of a loop nest, and how far each operand moves for one position along it.
template <int kOperands>
struct StridedAxis {
  int64_t size;
  int64_t strides[kOperands];  // In the caller's unit, elements or bytes. An operand with a stride of 0 is broadcast.
};

/// The extent of an axis counted from the last, which is number 1. An axis that `dims` lacks has extent 1, as in NumPy.
inline int64_t extent_from_end(std::span<const int64_t> dims, size_t from_end) {
  return from_end <= dims.size() ? dims[dims.size() - from_end] : 1;
}

/// The axes of a loop nest over `kOperands` arrays, innermost first. Adding axes keeps them as few as possible, which
/// makes inner loops long and saves divisions, but never changes the order in which elements are visited.
///
/// Small eager ops build one on every call, so it allocates nothing, and leaves the axes beyond `rank` uninitialised.
template <int kOperands, int kMaxRank>
struct StridedAxes {
  using Axis = StridedAxis<kOperands>;
  using Offsets = std::array<int64_t, kOperands>;

  /// Adds an axis outside the present ones. It is dropped if its size is 1, and merged into the outermost axis if it
  /// continues that axis in every operand.
  void add_outer(const Axis& axis) {
    if (axis.size == 1) return;
    if (rank > 0 && continues(axes[rank - 1], axis)) {
      axes[rank - 1].size *= axis.size;
    } else {
      axes[rank] = axis;
      ++rank;
    }
  }

  /// Adds the axes of a result with `result_dims`, to which each operand broadcasts by NumPy's rules, and returns the
  /// result's number of elements. The operands are contiguous and row-major, and the strides are in elements. If there
  /// are fewer than `kOperands`, the others get strides of 0.
  int64_t add_broadcast(std::span<const int64_t> result_dims, std::span<const std::span<const int64_t>> operand_dims) {
    int64_t elements = 1;
    Offsets next_strides;
    next_strides.fill(1);
    for (size_t from_end = 1; from_end <= result_dims.size(); ++from_end) {
      Axis axis = {.size = extent_from_end(result_dims, from_end), .strides = {}};
      if (axis.size == 1) continue;
#pragma GCC unroll 4  // Keeps the strides in registers.
      for (size_t operand = 0; operand < kOperands; ++operand) {
        if (operand >= operand_dims.size() || extent_from_end(operand_dims[operand], from_end) == 1) continue;
        axis.strides[operand] = next_strides[operand];
        next_strides[operand] *= axis.size;
      }
      add_outer(axis);
      elements *= axis.size;
    }
    return elements;
  }

  /// Adds outer axes of size 1 until there are `least_rank`, for callers that always treat the first axes specially.
  void pad_to_rank(int least_rank) {
    for (; rank < least_rank; ++rank) axes[rank] = {.size = 1, .strides = {}};
  }

  /// Each operand's offset at iteration number `position` of the loops from `first_axis` outward. The position must be
  /// less than the product of those axes' sizes.
  Offsets offsets_at(int64_t position, int first_axis = 0) const {
    Offsets offsets = {};
    for (int axis = first_axis; axis < rank && position != 0; ++axis) {
      const int64_t index = position % axes[axis].size;
      position /= axes[axis].size;
#pragma GCC unroll 4
      for (int operand = 0; operand < kOperands; ++operand) offsets[operand] += index * axes[axis].strides[operand];
    }
    return offsets;
  }

  Axis axes[kMaxRank];
  int rank = 0;

 private:
  // Whether the two axes can be merged: in every operand, the stride of `outer` spans exactly the whole of `inner`.
  static bool continues(const Axis& inner, const Axis& outer) {
#pragma GCC unroll 4
    for (int operand = 0; operand < kOperands; ++operand) {
      if (outer.strides[operand] != inner.strides[operand] * inner.size) return false;
    }
    return true;
  }
};

}  // namespace tapeflow::kernels
