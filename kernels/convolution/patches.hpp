// The matrix with a row for each window and a column for each tap and channel, which is never written out: the tile
// reads its entries from the images through tables of offsets.
#pragma once

#include <cstdint>

#include "kernels/convolution/windows.hpp"
#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {

/// How many output rows make a band of at most `most_windows`; but at least one.
int64_t band_rows(const Windows& windows, int64_t most_windows);

/// Each thread writes a whole gradient of its own, which takes some windows to repay.
int threads_for_filter_gradient(const Windows& windows, int64_t row_cost);

/// Whether a padded image is of a reasonable size. Enormous dilations and paddings make one that is nearly all zeros.
bool padding_is_modest(const Windows& windows);

/// The patches of a band of output rows. Entry (i, j) is values()[window_offsets()[i] + tap_offsets()[j]].
template <class T>
class Patches {
 public:
  Patches(const Windows& windows, const T* images, int64_t band_rows);

  /// Moves through output rows [first, last) in bands of nearly equal height, and calls `body(begin, end)` at each.
  template <class Body>
  void for_each_band(int64_t first, int64_t last, const Body& body) {
    const int64_t rows = last - first, bands = (rows + band_rows_ - 1) / band_rows_;
    for (int64_t band = 0; band < bands; ++band) {
      const int64_t begin = first + rows * band / bands, end = first + rows * (band + 1) / bands;
      select(begin, end);
      body(begin, end);
    }
  }

  /// The distance between rows of pixels in `values`.
  int64_t row_size() const { return row_size_; }
  const T* values() const { return padded_ ? copy_.data() : images_; }
  const int64_t* window_offsets() const { return window_offsets_.data(); }
  const int64_t* tap_offsets() const { return tap_offsets_.data(); }

 private:
  void select(int64_t begin, int64_t end);
  void copy_padded(int64_t image, int64_t first_row, int64_t rows, T* to) const;

  const Windows& windows_;
  const T* images_;
  int64_t band_rows_;
  bool padded_;  // Windows reach outside the images, so the band is copied with a border of zeros.
  int64_t row_size_;
  Scratch<T> copy_;
  Scratch<int64_t> window_offsets_, tap_offsets_;
};

}  // namespace tapeflow::kernels
