// The changes of basis in winograd.hpp, as compiled for this CPU. Each works on all channels of a row of tiles.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

/// Sixteen matrices, one for each point of a transformed tile. Their rows are padded with zeros to whole vectors.
struct Planes {
  float* data;
  int64_t plane_stride, row_stride;

  float* plane(int point) const { return data + point * plane_stride; }
  Planes from_row(int64_t row) const { return {data + row * row_stride, plane_stride, row_stride}; }
};

/// One or two rows of an image, which a row of 2 by 2 tiles covers.
struct TileRow {
  int64_t height, width, channels;
};

/// The nine taps of a filter, each a matrix of `rows` by `columns`.
struct FilterTaps {
  int64_t rows, columns, row_stride;
};

struct WinogradTransforms {
  /// Reads `tiles` overlapping tiles of 4 by 4 pixels, two pixels apart.
  void (*input)(const float* pixels, int64_t row_size, int64_t tiles, int64_t channels, Planes to);
  void (*filter)(const float* filter, FilterTaps taps, Planes to);
  /// Adds `bias` unless it is null. Returns whether every value was finite before the ReLU.
  bool (*output)(Planes from, const float* bias, bool relu, TileRow row, float* pixels);

  // The transposes of the last two, for the filter's gradient.
  void (*output_gradient)(const float* pixels, TileRow row, Planes to);
  bool (*filter_gradient)(Planes from, FilterTaps taps, float* gradient);
};

const WinogradTransforms& winograd_transforms();

}  // namespace tapeflow::kernels
