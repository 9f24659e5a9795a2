// The im2col matrix of a convolution, which has a row for each window (its patch) and a column for each tap and
// channel. It is never written out: the tile of kernels/product/ reads its entries from the images through tables of
// offsets. The work goes band by band, where a band is a range of output rows that may span several images.
#pragma once

#include <cstdint>

#include "kernels/convolution/convolution.hpp"
#include "kernels/product/blocked_product.hpp"
#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {

/// The most windows in a band: few enough that their input stays in cache, and enough to repay the cost of packing the
/// filter.
inline constexpr int64_t kBandWindows = 960;

/// The height of a band that has at most `most_windows` windows, or 1 if a single row has more.
int64_t band_rows(const Windows& windows, int64_t most_windows);

/// How many threads should share a filter's gradient. Each writes a whole gradient of its own, which pays only if the
/// thread has enough windows.
int threads_for_filter_gradient(const Windows& windows, int64_t row_cost);

/// Whether the convolution can be done as a matrix product.
bool suits_tile(const Convolution& shape);

template <class T>
int64_t output_row_cost(const TileKernels<T>& tile, const Convolution& shape) {
  return shape.windows.columns.output * tile.padded(shape.filters) * tile.cost(shape.patch_size());
}

/// A filter as the right operand of a product. If it is packed, each group is packed by itself, one after the other.
template <class T>
struct FilterMatrix {
  const T* values;
  Storage storage = Storage::plain;
  int64_t stride = 0;  // Between the rows of a plain one.
};

/// output = patches * filter, for each of the groups. For float and double.
template <class T>
void multiply_patches(const Convolution& shape, int64_t groups, const T* input, const FilterMatrix<T>& filter,
                      T* output, const Epilogue<T>& epilogue);

/// The im2col matrix of one band at a time. Entry (i, j) is values()[window_offsets()[i] + tap_offsets()[j]].
template <class T>
class Patches {
 public:
  /// Bands have at most `band_rows` output rows. The columns are those of the first of `groups` groups of channels.
  Patches(const Windows& windows, const T* images, int64_t band_rows, int64_t groups = 1);

  /// Splits output rows [first_row, end_row) into bands of nearly equal height. Makes each the current band in turn,
  /// and calls `body(begin, end)` with its rows.
  template <class Body>
  void for_each_band(int64_t first_row, int64_t end_row, const Body& body) {
    const int64_t rows = end_row - first_row;
    const int64_t bands = (rows + band_rows_ - 1) / band_rows_;
    for (int64_t band = 0; band < bands; ++band) {
      const int64_t begin = first_row + start_of_part(rows, band, bands);
      const int64_t end = first_row + start_of_part(rows, band + 1, bands);
      select_band(begin, end);
      body(begin, end);
    }
  }

  /// The distance between rows of pixels in `values`.
  int64_t row_size() const { return row_size_; }
  const T* values() const { return padded_ ? copy_.data() : images_; }
  const int64_t* window_offsets() const { return window_offsets_.data(); }
  const int64_t* tap_offsets() const { return tap_offsets_.data(); }

 private:
  void select_band(int64_t begin, int64_t end);
  void copy_padded(int64_t image, int64_t first_row, int64_t rows, T* to) const;

  const Windows& windows_;
  const T* images_;
  int64_t band_rows_;
  bool padded_;  // Windows reach outside the images, so each band's input is copied with a border of zeros.
  int64_t row_size_;
  Scratch<T> copy_;
  Scratch<int64_t> window_offsets_;
  Scratch<int64_t> tap_offsets_;
};

}  // namespace tapeflow::kernels
