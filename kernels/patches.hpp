// The matrix with a row for each window and a column for each tap and channel, which is never written out: the tile
// reads its entries from the images through tables of offsets.
#pragma once

#include <cstdint>

#include "kernels/scratch.hpp"
#include "kernels/windows.hpp"

namespace tapeflow::kernels {

/// How many output rows to take at a time, so that their patches stay in cache yet repay the packing of a filter.
int64_t band_rows(const Windows& windows);

/// Whether a padded image is of a reasonable size. Enormous dilations and paddings make one that is nearly all zeros.
bool padding_is_modest(const Windows& windows);

/// The patches of a band of output rows. Entry (i, j) is values()[window_offsets()[i] + tap_offsets()[j]].
template <class T>
class Patches {
 public:
  Patches(const Windows& windows, const T* images);

  /// Moves to output rows [begin, end), at most `band_rows` of them.
  void select(int64_t begin, int64_t end);

  const T* values() const { return padded_ ? copy_.data() : images_; }
  const int64_t* window_offsets() const { return window_offsets_.data(); }
  const int64_t* tap_offsets() const { return tap_offsets_.data(); }

 private:
  void copy_padded(int64_t image, int64_t first_row, int64_t rows, T* to) const;

  const Windows& windows_;
  const T* images_;
  bool padded_;  // Windows reach outside the images, so the band is copied with a border of zeros.
  int64_t row_size_;
  Scratch<T> copy_;
  Scratch<int64_t> window_offsets_, tap_offsets_;
};

}  // namespace tapeflow::kernels
