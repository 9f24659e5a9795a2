// Moving items between layouts: transposes, slices, reversals, tilings, and the joining and cutting of tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tapeflow::kernels {

/// Where the items of an array lie in a buffer, counted in items. A stride may be zero or negative.
struct StridedLayout {
  static constexpr int kMaxRank = 16;  // Tiling splits each of a tensor's axes in two.
  struct Axis {
    int64_t size;
    int64_t stride;
  };

  StridedLayout() = default;
  /// A contiguous, row-major array.
  explicit StridedLayout(std::span<const int64_t> dims);

  void push_back(Axis axis) { axes[rank++] = axis; }
  /// Keeps `size` positions of an axis, `step` apart from `start` on.
  void select(int axis, int64_t start, int64_t size, int64_t step = 1);
  /// A contiguous, row-major array of the same sizes.
  StridedLayout packed() const;
  /// Whether it is such an array.
  bool is_packed() const;
  /// The number of items.
  int64_t size() const;

  Axis axes[kMaxRank] = {};
  int rank = 0;
  int64_t offset = 0;
};

/// A copy between two layouts of the same sizes, with every two axes merged that can be.
class StridedCopy {
 public:
  struct Axis {
    int64_t size;
    int64_t from_stride;  // In bytes.
    int64_t to_stride;
  };

  StridedCopy(const StridedLayout& from, const StridedLayout& to, int64_t item_bytes);
  void operator()(const void* from, void* to) const;

 private:
  void add_outer_axis(const Axis& axis);
  void copy_rows(const std::byte* from, std::byte* to, int64_t begin, int64_t end) const;

  Axis axes_[StridedLayout::kMaxRank] = {};  // Innermost first: a block's columns, its rows, then the rest.
  int rank_ = 0;
  int64_t run_bytes_;  // Contiguous on both sides.
  int64_t runs_ = 1;
  int64_t from_offset_;
  int64_t to_offset_;
};

/// Lays matrices of `rows` rows side by side; piece `i` has `widths[i]` bytes in a row.
void join_columns(int64_t rows, std::span<const int64_t> widths, const std::byte* const* pieces, std::byte* whole);

/// The reverse.
void split_columns(int64_t rows, std::span<const int64_t> widths, const std::byte* whole, std::byte* const* pieces);

/// The diagonals of each matrix, from `below` under the main one to `above` over it.
struct Band {
  int64_t matrices, rows, columns, below, above, item_bytes;
};

/// Copies the band, and writes zeros around it.
void copy_band(const Band& band, const std::byte* from, std::byte* to);

/// Copies contiguous bytes, on several threads if there are many.
void copy_bytes(const void* from, void* to, int64_t bytes);

/// Writes `count` copies of one item of 1, 4 or 8 bytes, or zeros if `item` is null.
void fill_items(const void* item, int64_t item_bytes, int64_t count, void* to);

}  // namespace tapeflow::kernels
