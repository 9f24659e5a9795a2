#include "kernels/convolution/convolution.hpp"

#include <algorithm>
#include <type_traits>

#include "kernels/convolution/patches.hpp"
#include "kernels/convolution/window_loops.hpp"
#include "kernels/convolution/winograd.hpp"
#include "kernels/product/blocked_product.hpp"
#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/partial_sums.hpp"

namespace tapeflow::kernels {
namespace {

// Few enough that their patches stay in cache, and enough to repay the packing of the filter.
constexpr int64_t kBandWindows = 960;

int64_t window_count(const Convolution& shape) { return shape.windows.batch * shape.windows.image_windows(); }

bool suits_tile(const Convolution& shape) {
  return window_count(shape) > 0 && shape.filter_size() > 0 && shape.windows.image_size() > 0 &&
         padding_is_modest(shape.windows);
}

// The plain definition, for whatever does not suit the tile: `term(x, w, y)` gets the places of an input value, a
// weight and the output that their product goes to.
template <class Term>
void for_each_term(const Convolution& shape, const Term& term) {
  if (shape.filter_size() == 0) return;
  for (WindowRuns runs(shape.windows, 0, shape.windows.output_rows()); const WindowRun* run = runs.next();) {
    for (int64_t i = 0; i < run->count; ++i) {
      for (int64_t t = 0; t < run->taps; ++t) {
        for (int64_t c = 0; c < run->channels; ++c) {
          const int64_t x = run->input + i * run->input_step + run->offsets[t] + c;
          const int64_t w = (run->indices[t] * run->channels + c) * shape.filters;
          const int64_t y = (run->first + i) * shape.filters;
          for (int64_t f = 0; f < shape.filters; ++f) term(x, w + f, y + f);
        }
      }
    }
  }
}

template <class T>
void add_product(T& sum, T a, T b) {
  using Wide = std::conditional_t<std::is_integral_v<T>, int64_t, T>;  // Narrowing wraps around.
  sum = static_cast<T>(sum + static_cast<Wide>(a) * b);
}

template <class T>
int64_t output_row_cost(const TileKernels<T>& tile, const Convolution& shape) {
  return shape.windows.columns.output * tile.padded(shape.filters) * tile.cost(shape.patch_size());
}

// output = patches * filter.
template <class T>
void multiply_patches(const Convolution& shape, const T* input, const T* filter, int64_t filter_stride, T* output,
                      const Epilogue<T>& epilogue) {
  if constexpr (std::is_same_v<T, float>) {
    if (suits_winograd(shape) && winograd_convolve(shape, input, filter, filter_stride, output, epilogue)) return;
  }
  const TileKernels<T>& tile = tile_kernels<T>();
  const Windows& windows = shape.windows;
  parallel_for(windows.output_rows(), output_row_cost(tile, shape), [&](int64_t first_row, int64_t end_row) {
    Patches<T> patches(windows, input, band_rows(windows, kBandWindows));
    patches.for_each_band(first_row, end_row, [&](int64_t begin, int64_t end) {
      multiply_blocked(tile, {.m = (end - begin) * windows.columns.output,
                              .n = shape.filters,
                              .k = shape.patch_size(),
                              .a = patches.values(),
                              .a_rows = {patches.window_offsets()},
                              .a_steps = {patches.tap_offsets()},
                              .b = filter,
                              .b_storage = Storage::plain,
                              .b_stride = filter_stride,
                              .c = output + begin * windows.columns.output * shape.filters,
                              .c_stride = shape.filters,
                              .epilogue = &epilogue});
    });
  });
}

// gradient = transposed patches * upstream.
template <class T>
void multiply_transposed_patches(const Convolution& shape, const T* input, const T* upstream, T* gradient) {
  if constexpr (std::is_same_v<T, float>) {
    if (suits_winograd(shape) && winograd_filter_gradient(shape, input, upstream, gradient)) return;
  }
  const TileKernels<T>& tile = tile_kernels<T>();
  const Windows& windows = shape.windows;
  const int parts = threads_for_filter_gradient(windows, output_row_cost(tile, shape));
  const auto sum_rows = [&](int64_t first_row, int64_t end_row, T* sum) {
    Patches<T> patches(windows, input, band_rows(windows, kBandWindows));
    patches.for_each_band(first_row, end_row, [&](int64_t begin, int64_t end) {
      multiply_blocked(tile, {.m = shape.patch_size(),
                              .n = shape.filters,
                              .k = (end - begin) * windows.columns.output,
                              .a = patches.values(),
                              .a_rows = {patches.tap_offsets()},
                              .a_steps = {patches.window_offsets()},
                              .b = upstream + begin * windows.columns.output * shape.filters,
                              .b_storage = Storage::plain,
                              .b_stride = shape.filters,
                              .c = sum,
                              .c_stride = shape.filters,
                              .accumulate = begin != first_row});
    });
  };
  sum_in_parts(parts, windows.output_rows(), gradient, shape.filter_size(), sum_rows);
}

WindowAxis reversed(const WindowAxis& axis) {
  return {axis.output, axis.input, axis.taps, 1, axis.dilation, axis.span(1) - 1 - axis.padding};
}

// Without strides, the input's gradient is a convolution by the filter flipped, with channels and filters exchanged.
template <class T>
void convolve_backwards(const Convolution& shape, const T* filter, const T* upstream, T* gradient) {
  const TileKernels<T>& tile = tile_kernels<T>();
  const Windows& windows = shape.windows;
  const int64_t taps = windows.taps(), stride = tile.padded(windows.channels);
  const Scratch<T> flipped(taps * shape.filters * stride);
  parallel_for(taps, shape.filters * stride, [&](int64_t begin, int64_t end) {
    for (int64_t tap = begin; tap < end; ++tap) {
      tile.pack_transposed(filter + tap * windows.channels * shape.filters, shape.filters, shape.filters,
                           windows.channels, &flipped[(taps - 1 - tap) * shape.filters * stride]);
    }
  });
  const Windows backwards = {windows.batch, reversed(windows.rows), reversed(windows.columns), shape.filters};
  multiply_patches<T>({backwards, windows.channels}, upstream, flipped.data(), stride, gradient, {});
}

// The gradient of each patch is upstream * transposed filter; those of a band are then added to where they came from.
template <class T>
void scatter_patch_gradients(const Convolution& shape, const T* filter, const T* upstream, T* gradient) {
  const TileKernels<T>& tile = tile_kernels<T>();
  const auto scatter = window_loops<T>().scatter_patches;
  const Windows& windows = shape.windows;
  const int64_t height = windows.rows.output, width = windows.columns.output;
  const int64_t stride = tile.padded(shape.patch_size());
  const Scratch<T> packed(shape.filters * stride);
  pack_panels(tile, filter, Storage::transposed, shape.filters, shape.filters, shape.patch_size(), packed.data());

  const int64_t band = std::max<int64_t>(1, 2 * kChunkRows / width);  // Patches take far more room than images.
  parallel_for(windows.batch, height * output_row_cost(tile, shape), [&](int64_t first_image, int64_t end_image) {
    std::fill(gradient + first_image * windows.image_size(), gradient + end_image * windows.image_size(), T{0});
    const Scratch<T> patches(band * width * stride);
    for (int64_t begin = first_image * height; begin < end_image * height; begin += band) {
      const int64_t end = std::min(begin + band, end_image * height);
      multiply_blocked(tile, {.m = (end - begin) * width,
                              .n = stride,
                              .k = shape.filters,
                              .a = upstream + begin * width * shape.filters,
                              .a_rows = {.stride = shape.filters},
                              .a_steps = {.stride = 1},
                              .b = packed.data(),
                              .b_storage = Storage::packed,
                              .b_stride = 0,
                              .c = patches.data(),
                              .c_stride = stride});
      for (WindowRuns runs(windows, begin, end); const WindowRun* run = runs.next();) {
        scatter(*run, &patches[(run->first - begin * width) * stride], stride, gradient);
      }
    }
  });
}

}  // namespace

template <class T>
void convolve(const Convolution& shape, const T* input, const T* filter, T* output, const T* bias, bool relu) {
  if constexpr (std::is_floating_point_v<T>) {
    if (suits_tile(shape)) {
      return multiply_patches(shape, input, filter, shape.filters, output, {.bias = bias, .relu = relu});
    }
  }
  const int64_t size = window_count(shape) * shape.filters;
  std::fill_n(output, size, T{0});
  for_each_term(shape, [&](int64_t x, int64_t w, int64_t y) { add_product(output[y], input[x], filter[w]); });
  for (int64_t y = 0; y < size; ++y) {
    if (bias != nullptr) add_product(output[y], bias[y % shape.filters], T{1});
    if (relu) output[y] = std::max(output[y], T{0});
  }
}

template <class T>
void convolve_input_gradient(const Convolution& shape, const T* filter, const T* upstream, T* gradient) {
  const Windows& windows = shape.windows;
  if constexpr (std::is_floating_point_v<T>) {
    if (suits_tile(shape)) {
      // With strides most taps of the backward convolution would be zeros, and with few channels most of its lanes.
      const bool dense = windows.rows.stride == 1 && windows.columns.stride == 1;
      return dense && windows.channels > 3 ? convolve_backwards(shape, filter, upstream, gradient)
                                           : scatter_patch_gradients(shape, filter, upstream, gradient);
    }
  }
  std::fill_n(gradient, windows.batch * windows.image_size(), T{0});
  for_each_term(shape, [&](int64_t x, int64_t w, int64_t y) { add_product(gradient[x], filter[w], upstream[y]); });
}

template <class T>
void convolve_filter_gradient(const Convolution& shape, const T* input, const T* upstream, T* gradient) {
  if constexpr (std::is_floating_point_v<T>) {
    if (suits_tile(shape)) return multiply_transposed_patches(shape, input, upstream, gradient);
  }
  std::fill_n(gradient, shape.filter_size(), T{0});
  for_each_term(shape, [&](int64_t x, int64_t w, int64_t y) { add_product(gradient[w], input[x], upstream[y]); });
}

template void convolve(const Convolution&, const float*, const float*, float*, const float*, bool);
template void convolve(const Convolution&, const double*, const double*, double*, const double*, bool);
template void convolve(const Convolution&, const int32_t*, const int32_t*, int32_t*, const int32_t*, bool);
template void convolve_input_gradient(const Convolution&, const float*, const float*, float*);
template void convolve_input_gradient(const Convolution&, const double*, const double*, double*);
template void convolve_input_gradient(const Convolution&, const int32_t*, const int32_t*, int32_t*);
template void convolve_filter_gradient(const Convolution&, const float*, const float*, float*);
template void convolve_filter_gradient(const Convolution&, const double*, const double*, double*);
template void convolve_filter_gradient(const Convolution&, const int32_t*, const int32_t*, int32_t*);

}  // namespace tapeflow::kernels
