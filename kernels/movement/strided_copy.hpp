// Moving items between layouts: transposes, slices, reversals, tilings, and the joining and splitting of tensors.
// Items are only bytes here, and may be of any size.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/movement/strided_axes.hpp"
#include "kernels/movement/strided_layout.hpp"

namespace tapeflow::kernels {

/// A prepared copy between two layouts of the same sizes. It moves runs: the longest pieces of memory that are
/// contiguous in both the source and the destination.
class StridedCopy {
 public:
  StridedCopy(const StridedLayout& from, const StridedLayout& to, int64_t item_bytes);
  void operator()(const void* from, void* to) const;

 private:
  void add_outer_axis(const StridedAxis<2>& axis);
  void copy_rows(const std::byte* from, std::byte* to, int64_t begin, int64_t end) const;

  // The loops over the runs, with the source's and the destination's strides in bytes. The first two axes are the
  // columns and the rows of a block, and any further axes select the block.
  StridedAxes<2, StridedLayout::kMaxRank> loops_;
  int64_t run_bytes_;
  int64_t runs_ = 1;
  int64_t from_offset_;  // In bytes.
  int64_t to_offset_;
};

/// Concatenates matrices of `rows` rows side by side. A row of piece `i` has `widths[i]` bytes.
void join_columns(int64_t rows, std::span<const int64_t> widths, const std::byte* const* pieces, std::byte* whole);

/// The inverse of `join_columns`.
void split_columns(int64_t rows, std::span<const int64_t> widths, const std::byte* whole, std::byte* const* pieces);

/// A band of diagonals in each matrix of a contiguous batch.
struct Band {
  int64_t matrices;
  int64_t rows;
  int64_t columns;
  int64_t below;  // How many diagonals under the main one belong to the band; not negative.
  int64_t above;  // Likewise over the main one.
  int64_t item_bytes;
};

/// Copies the band, and writes zeros around it.
void copy_band(const Band& band, const std::byte* from, std::byte* to);

/// Copies contiguous bytes, on several threads if there are many.
void copy_bytes(const void* from, void* to, int64_t bytes);

/// Writes `count` copies of one item, or zeros if `item` is null.
void fill_items(const void* item, int64_t item_bytes, int64_t count, void* to);

}  // namespace tapeflow::kernels
