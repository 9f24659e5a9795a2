#include "kernels/convolution/winograd.hpp"

#include <hwy/base.h>

#include <algorithm>
#include <atomic>

#include "kernels/convolution/patches.hpp"
#include "kernels/convolution/winograd_transforms.hpp"
#include "kernels/product/blocked_product.hpp"
#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/partial_sums.hpp"

namespace tapeflow::kernels {
namespace {

constexpr int kPoints = kInputTileSide * kInputTileSide;

// The tiles, described as windows: each reads 4 by 4 input pixels, and the next starts two pixels on.
Windows tiles_of(const Windows& windows) {
  const auto tile_axis = [](const WindowAxis& axis) {
    return WindowAxis{.input = axis.input,
                      .output = hwy::DivCeil(axis.output, kOutputTileSide),
                      .taps = kInputTileSide,
                      .stride = kOutputTileSide,
                      .dilation = 1,
                      .padding = axis.padding};
  };
  return {.batch = windows.batch,
          .rows = tile_axis(windows.rows),
          .columns = tile_axis(windows.columns),
          .channels = windows.channels};
}

// The most tiles in a band. With a small filter, a band should stay in cache. With a large one, it should be long
// enough to repay fetching the filter.
int64_t tiles_per_band(const Convolution& shape) {
  constexpr int64_t kWeightsPerTile = 256;
  constexpr int64_t kLeastTiles = 2 * kChunkRows;
  constexpr int64_t kMostTiles = 6 * kChunkRows;
  return std::clamp(shape.windows.channels * shape.filters / kWeightsPerTile, kLeastTiles, kMostTiles);
}

// An extra cache line after each plane keeps the planes from mapping to the same sets of the cache.
int64_t plane_stride(int64_t rows, int64_t row_stride) {
  constexpr int64_t kFloatsPerCacheLine = 16;
  return rows * row_stride + kFloatsPerCacheLine;
}

int64_t filter_plane_stride(const Convolution& shape) {
  return plane_stride(shape.windows.channels, tile_kernels<float>().padded(shape.filters));
}

// Planes in scratch memory.
class PlaneBuffer {
 public:
  PlaneBuffer(int64_t rows, int64_t row_stride)
      : memory_(kPoints * plane_stride(rows, row_stride)),
        planes_{.data = memory_.data(), .plane_stride = plane_stride(rows, row_stride), .row_stride = row_stride} {}

  const Planes& planes() const { return planes_; }

 private:
  Scratch<float> memory_;
  Planes planes_;
};

// After the transforms, a convolution is one matrix product for each of the 16 points:
// outputs[tiles, filters] = inputs[tiles, channels] * weights[channels, filters]. Rows here are rows of tiles.
class Winograd {
 public:
  explicit Winograd(const Convolution& shape)
      : shape_(shape),
        tiles_(tiles_of(shape.windows)),
        channels_(shape.windows.channels),
        padded_filters_(gemm_.padded(shape.filters)),
        band_rows_(band_rows(tiles_, tiles_per_band(shape))) {}

  bool convolve(const float* input, const float* weights, float* output, const Epilogue<float>& epilogue) const {
    std::atomic<bool> finite = true;
    parallel_for(tiles_.output_rows(), row_cost(), [&](int64_t first_row, int64_t end_row) {
      for_each_band(input, first_row, end_row, [&](int64_t begin, int64_t end, Planes inputs, Planes outputs) {
        for (int point = 0; point < kPoints; ++point) {
          multiply_blocked(gemm_, {.m = (end - begin) * tiles_.columns.output,
                                   .n = padded_filters_,
                                   .k = channels_,
                                   .a = inputs.plane(point),
                                   .a_rows = {.stride = inputs.row_stride},
                                   .a_columns = {.stride = 1},
                                   .b = weights + point * filter_plane_stride(shape_),
                                   .b_storage = Storage::packed,
                                   .b_stride = 0,
                                   .c = outputs.plane(point),
                                   .c_stride = outputs.row_stride});
        }
        for_each_tile_row(begin, end, outputs, [&](Planes from, TileRow row, int64_t pixel) {
          Epilogue<float> part;
          offset_epilogue(epilogue, pixel, /*column=*/0, part);
          if (!transforms_.output(from, part, row, output + pixel * shape_.filters)) finite = false;
        });
      });
    });
    return finite;
  }

  // For each point, the gradient of the weights is transpose(inputs) * the gradient of the outputs.
  bool filter_gradient(const float* input, const float* upstream, float* gradient) const {
    std::atomic<bool> finite = true;
    const auto sum_rows = [&](int64_t first_row, int64_t end_row, float* sum) {
      const PlaneBuffer weights(channels_, padded_filters_);
      for_each_band(input, first_row, end_row, [&](int64_t begin, int64_t end, Planes inputs, Planes outputs) {
        for_each_tile_row(begin, end, outputs, [&](Planes to, TileRow row, int64_t pixel) {
          transforms_.output_gradient(upstream + pixel * shape_.filters, row, to);
        });
        for (int point = 0; point < kPoints; ++point) {
          multiply_blocked(gemm_, {.m = channels_,
                                   .n = padded_filters_,
                                   .k = (end - begin) * tiles_.columns.output,
                                   .a = inputs.plane(point),
                                   .a_rows = {.stride = 1},
                                   .a_columns = {.stride = inputs.row_stride},
                                   .b = outputs.plane(point),
                                   .b_storage = Storage::plain,
                                   .b_stride = outputs.row_stride,
                                   .c = weights.planes().plane(point),
                                   .c_stride = padded_filters_,
                                   .accumulate = begin != first_row});
        }
      });

      const FilterTaps taps = {.rows = channels_, .columns = shape_.filters, .row_stride = shape_.filters};
      if (!transforms_.filter_gradient(weights.planes(), taps, sum)) finite = false;
    };

    const int parts = threads_for_filter_gradient(tiles_, row_cost());
    sum_in_parts(parts, tiles_.output_rows(), gradient, shape_.filter_size(), sum_rows);
    return finite;
  }

 private:
  int64_t row_cost() const { return kPoints * tiles_.columns.output * padded_filters_ * gemm_.cost(channels_); }

  // Splits rows [first_row, end_row) into bands, and calls `body(begin, end, inputs, outputs)` with the rows of each.
  // `inputs` is the band's transformed input, and `outputs` is uninitialised room for its transformed output.
  template <class Body>
  void for_each_band(const float* input, int64_t first_row, int64_t end_row, const Body& body) const {
    const int64_t width = tiles_.columns.output;
    Patches<float> patches(tiles_, input, band_rows_);
    const PlaneBuffer inputs(band_rows_ * width, gemm_.padded(channels_));
    const PlaneBuffer outputs(band_rows_ * width, padded_filters_);
    patches.for_each_band(first_row, end_row, [&](int64_t begin, int64_t end) {
      for (int64_t first_tile = 0; first_tile < (end - begin) * width; first_tile += width) {
        const float* pixels = patches.values() + patches.window_offsets()[first_tile];
        transforms_.input(pixels, patches.row_size(), width, channels_, inputs.planes().from_row(first_tile));
      }
      body(begin, end, inputs.planes(), outputs.planes());
    });
  }

  // Calls `body(planes, row, pixel)` for each row of tiles in a band, with its part of the band's planes, the output
  // pixels that it covers, and the number of the first of those.
  template <class Body>
  void for_each_tile_row(int64_t begin, int64_t end, const Planes& planes, const Body& body) const {
    const int64_t height = shape_.windows.rows.output;
    const int64_t width = shape_.windows.columns.output;
    int64_t image = begin / tiles_.rows.output;
    int64_t pixel_row = begin % tiles_.rows.output * kOutputTileSide;
    for (int64_t i = begin; i < end; ++i) {
      const TileRow row = {
          .height = std::min<int64_t>(kOutputTileSide, height - pixel_row), .width = width, .channels = shape_.filters};
      body(planes.from_row((i - begin) * tiles_.columns.output), row, (image * height + pixel_row) * width);

      pixel_row += kOutputTileSide;
      if (pixel_row >= height) {
        pixel_row = 0;
        ++image;
      }
    }
  }

  const TileKernels<float>& gemm_ = tile_kernels<float>();
  const WinogradTransforms& transforms_ = winograd_transforms();
  const Convolution& shape_;
  Windows tiles_;
  int64_t channels_;
  int64_t padded_filters_;
  int64_t band_rows_;
};

// Transforming the images pays only with enough of both channels and filters.
bool repays_transformed_images(const Convolution& shape) {
  const Windows& windows = shape.windows;
  const auto suits = [](const WindowAxis& axis) {
    return axis.taps == kFilterSide && axis.stride == 1 && axis.dilation == 1 && axis.output >= 2 * kOutputTileSide;
  };
  if (!suits(windows.rows) || !suits(windows.columns)) return false;

  constexpr int64_t kLeastChannelsAndFilters = 12;
  constexpr int64_t kLeastWeightsPerTap = 256;
  return std::min(windows.channels, shape.filters) >= kLeastChannelsAndFilters &&
         windows.channels * shape.filters >= kLeastWeightsPerTap;
}

}  // namespace

bool suits_winograd(const Convolution& shape) {
  // Transforming the filter pays only with enough windows.
  constexpr int64_t kLeastWindows = 128;
  const int64_t narrower = std::min(shape.windows.channels, shape.filters);
  return repays_transformed_images(shape) && shape.window_count() >= std::max(kLeastWindows, narrower);
}

bool suits_transformed_filter(const Convolution& shape) {
  // It has 16 values in place of 9. With fewer windows, fetching those takes longer than the saved multiplications.
  constexpr int64_t kLeastWindows = 48;
  return repays_transformed_images(shape) && shape.window_count() >= kLeastWindows;
}

int64_t winograd_filter_size(const Convolution& shape) { return kPoints * filter_plane_stride(shape); }

// Writes each plane panel by panel, which is the layout of Storage::packed.
void transform_winograd_filter(const Convolution& shape, const float* filter, int64_t stride, float* transformed) {
  const TileKernels<float>& tile = tile_kernels<float>();
  const int64_t channels = shape.windows.channels;
  const int64_t width = tile.panel_width;
  parallel_for(hwy::DivCeil(shape.filters, width), kPoints * channels * width, [&](int64_t begin, int64_t end) {
    for (int64_t column = begin * width; column < end * width; column += width) {
      const int64_t columns = std::min(width, shape.filters - column);
      const FilterTaps taps = {.rows = channels, .columns = columns, .row_stride = stride};
      const Planes panel = {.data = transformed + column * channels,
                            .plane_stride = filter_plane_stride(shape),
                            .row_stride = tile.padded(columns)};
      winograd_transforms().filter(filter + column, taps, panel);
    }
  });
}

bool try_winograd_convolve(const Convolution& shape, const float* input, const float* transformed_filter, float* output,
                           const Epilogue<float>& epilogue) {
  return Winograd(shape).convolve(input, transformed_filter, output, epilogue);
}

bool try_winograd_filter_gradient(const Convolution& shape, const float* input, const float* upstream,
                                  float* gradient) {
  return Winograd(shape).filter_gradient(input, upstream, gradient);
}

}  // namespace tapeflow::kernels
