// A strided view of a buffer, which can describe a transpose, a slice, a reversal, a tiling or a diagonal.
#pragma once

#include <cstdint>
#include <span>

namespace tapeflow::kernels {

/// Where the items of an array lie in a buffer. The offset and strides count items. A stride may be zero or negative.
struct StridedLayout {
  static constexpr int kMaxRank = 16;  // Twice a tensor's, because tiling splits each axis in two.
  struct Axis {
    int64_t size;
    int64_t stride;
  };

  StridedLayout() = default;
  /// A contiguous, row-major array.
  explicit StridedLayout(std::span<const int64_t> dims);

  /// Adds a last, innermost axis.
  void push_back(Axis axis) { axes[rank++] = axis; }
  /// Slices an axis down to `size` positions: `start`, `start + step`, and so on.
  void select(int axis, int64_t start, int64_t size, int64_t step = 1);
  /// The layout of a contiguous, row-major array of the same sizes.
  StridedLayout packed() const;
  /// Whether every item lies where it would in `packed()`.
  bool is_packed() const;
  /// The number of items.
  int64_t size() const;

  Axis axes[kMaxRank] = {};  // Outermost first.
  int rank = 0;
  int64_t offset = 0;  // Of the first item.
};

}  // namespace tapeflow::kernels
