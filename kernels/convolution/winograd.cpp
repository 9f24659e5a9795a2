#include "kernels/convolution/winograd.hpp"

#include <algorithm>
#include <atomic>

#include "kernels/convolution/patches.hpp"
#include "kernels/convolution/winograd_transforms.hpp"
#include "kernels/product/blocked_product.hpp"
#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/partial_sums.hpp"

namespace tapeflow::kernels {
namespace {

constexpr int kPoints = 16;

// A tile reads the input as a window of 4 by 4 with a stride of 2 would.
Windows tiles_of(const Windows& windows) {
  const auto halved = [](const WindowAxis& axis) {
    return WindowAxis{axis.input, (axis.output + 1) / 2, 4, 2, 1, axis.padding};
  };
  return {windows.batch, halved(windows.rows), halved(windows.columns), windows.channels};
}

class PlaneBuffer {
 public:
  // One more cache line puts the planes in different sets of the cache.
  PlaneBuffer(int64_t rows, int64_t row_stride)
      : memory_(kPoints * (rows * row_stride + 16)), planes_{memory_.data(), rows * row_stride + 16, row_stride} {}

  const Planes& planes() const { return planes_; }

 private:
  Scratch<float> memory_;
  Planes planes_;
};

class Winograd {
 public:
  explicit Winograd(const Convolution& shape)
      : shape_(shape),
        tiles_(tiles_of(shape.windows)),
        channels_(shape.windows.channels),
        padded_filters_(tile_.padded(shape.filters)),
        // Small filters want bands that stay in cache; large ones want bands that repay fetching them.
        band_rows_(band_rows(tiles_, std::clamp<int64_t>(channels_ * shape.filters / 256, 96, 288))) {}

  bool convolve(const float* input, const float* filter, int64_t filter_stride, float* output,
                const Epilogue<float>& epilogue) const {
    const PlaneBuffer weights(channels_, padded_filters_);
    transform_filter(filter, filter_stride, weights.planes());
    std::atomic<bool> finite = true;
    parallel_for(tiles_.output_rows(), row_cost(), [&](int64_t first_row, int64_t end_row) {
      for_each_band(input, first_row, end_row, [&](int64_t begin, int64_t end, Planes inputs, Planes outputs) {
        for (int point = 0; point < kPoints; ++point) {
          multiply_blocked(tile_, {.m = (end - begin) * tiles_.columns.output,
                                   .n = padded_filters_,
                                   .k = channels_,
                                   .a = inputs.plane(point),
                                   .a_rows = {.stride = inputs.row_stride},
                                   .a_steps = {.stride = 1},
                                   .b = weights.planes().plane(point),
                                   .b_storage = Storage::packed,
                                   .b_stride = 0,
                                   .c = outputs.plane(point),
                                   .c_stride = outputs.row_stride});
        }
        for_each_tile_row(begin, end, outputs, [&](Planes from, TileRow row, int64_t offset) {
          if (!transforms_.output(from, epilogue.bias, epilogue.relu, row, output + offset)) finite = false;
        });
      });
    });
    return finite;
  }

  bool filter_gradient(const float* input, const float* upstream, float* gradient) const {
    std::atomic<bool> finite = true;
    const auto sum_rows = [&](int64_t first_row, int64_t end_row, float* sum) {
      const PlaneBuffer weights(channels_, padded_filters_);
      for_each_band(input, first_row, end_row, [&](int64_t begin, int64_t end, Planes inputs, Planes outputs) {
        for_each_tile_row(begin, end, outputs, [&](Planes to, TileRow row, int64_t offset) {
          transforms_.output_gradient(upstream + offset, row, to);
        });
        for (int point = 0; point < kPoints; ++point) {
          multiply_blocked(tile_, {.m = channels_,
                                   .n = padded_filters_,
                                   .k = (end - begin) * tiles_.columns.output,
                                   .a = inputs.plane(point),
                                   .a_rows = {.stride = 1},
                                   .a_steps = {.stride = inputs.row_stride},
                                   .b = outputs.plane(point),
                                   .b_storage = Storage::plain,
                                   .b_stride = outputs.row_stride,
                                   .c = weights.planes().plane(point),
                                   .c_stride = padded_filters_,
                                   .accumulate = begin != first_row});
        }
      });
      const FilterTaps taps = {channels_, shape_.filters, shape_.filters};
      if (!transforms_.filter_gradient(weights.planes(), taps, sum)) finite = false;
    };
    sum_in_parts(threads_for_filter_gradient(tiles_, row_cost()), tiles_.output_rows(), gradient, shape_.filter_size(),
                 sum_rows);
    return finite;
  }

 private:
  int64_t row_cost() const { return kPoints * tiles_.columns.output * padded_filters_ * tile_.cost(channels_); }

  // Each plane is written as a packed right-hand operand.
  void transform_filter(const float* filter, int64_t stride, const Planes& to) const {
    const int64_t width = tile_.panel_width, panels = (shape_.filters + width - 1) / width;
    parallel_for(panels, kPoints * channels_ * width, [&](int64_t begin, int64_t end) {
      for (int64_t column = begin * width; column < end * width; column += width) {
        const int64_t columns = std::min(width, shape_.filters - column);
        transforms_.filter(filter + column, {channels_, columns, stride},
                           {to.data + column * channels_, to.plane_stride, tile_.padded(columns)});
      }
    });
  }

  // Calls `body(begin, end, inputs, outputs)` with each band's transformed input, and room for its transformed output.
  template <class Body>
  void for_each_band(const float* input, int64_t first_row, int64_t end_row, const Body& body) const {
    const int64_t width = tiles_.columns.output;
    Patches<float> patches(tiles_, input, band_rows_);
    const PlaneBuffer inputs(band_rows_ * width, tile_.padded(channels_));
    const PlaneBuffer outputs(band_rows_ * width, padded_filters_);
    patches.for_each_band(first_row, end_row, [&](int64_t begin, int64_t end) {
      for (int64_t tile = 0; tile < (end - begin) * width; tile += width) {
        transforms_.input(patches.values() + patches.window_offsets()[tile], patches.row_size(), width, channels_,
                          inputs.planes().from_row(tile));
      }
      body(begin, end, inputs.planes(), outputs.planes());
    });
  }

  // Calls `body(planes, row, offset)` with each tile row's part of a band's planes, and its place in the output.
  template <class Body>
  void for_each_tile_row(int64_t begin, int64_t end, const Planes& planes, const Body& body) const {
    const int64_t height = shape_.windows.rows.output, width = shape_.windows.columns.output;
    int64_t image = begin / tiles_.rows.output, row = begin % tiles_.rows.output * 2;
    for (int64_t i = begin; i < end; ++i, row += 2) {
      if (row >= height) {
        row = 0;
        ++image;
      }
      body(planes.from_row((i - begin) * tiles_.columns.output),
           TileRow{std::min<int64_t>(2, height - row), width, shape_.filters},
           (image * height + row) * width * shape_.filters);
    }
  }

  const TileKernels<float>& tile_ = tile_kernels<float>();
  const WinogradTransforms& transforms_ = winograd_transforms();
  const Convolution& shape_;
  Windows tiles_;
  int64_t channels_, padded_filters_, band_rows_;
};

}  // namespace

bool suits_winograd(const Convolution& shape) {
  const Windows& windows = shape.windows;
  const auto suits = [](const WindowAxis& axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1 && axis.output >= 4;
  };
  if (!suits(windows.rows) || !suits(windows.columns)) return false;
  // Transforming the images takes enough of both channels and filters to repay, and the filter enough windows.
  const int64_t narrower = std::min(windows.channels, shape.filters);
  return narrower >= 12 && windows.channels * shape.filters >= 256 &&
         windows.batch * windows.image_windows() >= std::max<int64_t>(128, narrower);
}

bool winograd_convolve(const Convolution& shape, const float* input, const float* filter, int64_t filter_stride,
                       float* output, const Epilogue<float>& epilogue) {
  return Winograd(shape).convolve(input, filter, filter_stride, output, epilogue);
}

bool winograd_filter_gradient(const Convolution& shape, const float* input, const float* upstream, float* gradient) {
  return Winograd(shape).filter_gradient(input, upstream, gradient);
}

}  // namespace tapeflow::kernels
