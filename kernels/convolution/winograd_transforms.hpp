// The changes of basis of Winograd's method (see winograd.hpp), as compiled for this CPU. The input's tiles and the
// filter are transformed to 4 by 4 points, multiplied point by point, and transformed back to the output's tiles.
#pragma once

#include <cstdint>

#include "kernels/product/gemm.hpp"

namespace tapeflow::kernels {

inline constexpr int kFilterSide = 3;
inline constexpr int kOutputTileSide = 2;
inline constexpr int kInputTileSide = kOutputTileSide + kFilterSide - 1;

/// Sixteen matrices, one for each point. For images they have a row for each tile, and for a filter one for each input
/// channel. The rows are padded with zeros to whole vectors.
struct Planes {
  float* data;
  int64_t plane_stride;
  int64_t row_stride;

  float* plane(int point) const { return data + point * plane_stride; }
  /// The same planes without their first `row` rows.
  Planes from_row(int64_t row) const {
    return {.data = data + row * row_stride, .plane_stride = plane_stride, .row_stride = row_stride};
  }
};

/// The output pixels that one row of tiles covers.
struct TileRow {
  int64_t height;  // 2, or 1 at the bottom of an image of odd height.
  int64_t width;
  int64_t channels;
};

/// The shape of each of a filter's nine taps, which are matrices that lie one under the other.
struct FilterTaps {
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
};

struct WinogradTransforms {
  /// Transforms a row of `tiles` overlapping input tiles, two pixels apart. Rows of pixels are `row_size` apart.
  void (*input)(const float* pixels, int64_t row_size, int64_t tiles, int64_t channels, Planes to);
  void (*filter)(const float* filter, FilterTaps taps, Planes to);
  /// Transforms back, and applies the epilogue. Returns whether every value was finite before the ReLU.
  bool (*output)(Planes from, const Epilogue<float>& epilogue, TileRow row, float* pixels);

  // For the filter's gradient: the transposes of `output` and of `filter`.
  void (*output_gradient)(const float* pixels, TileRow row, Planes to);
  /// Returns whether every value is finite.
  bool (*filter_gradient)(Planes from, FilterTaps taps, float* gradient);
};

const WinogradTransforms& winograd_transforms();

}  // namespace tapeflow::kernels
