#include "kernels/convolution/convolution.hpp"

#include <algorithm>
#include <limits>
#include <type_traits>

#include "kernels/convolution/patches.hpp"
#include "kernels/convolution/window_loops.hpp"
#include "kernels/convolution/winograd.hpp"
#include "kernels/product/blocked_product.hpp"
#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/partial_sums.hpp"

namespace tapeflow::kernels {
namespace {

// The direct loops of a convolution, for integers and for shapes that `suits_tile` refuses. Calls `term(x, w, y)` for
// every multiplication, with the offsets of the input value, of the weight, and of the output that it adds to.
template <class Term>
void for_each_term(const Convolution& shape, const Term& term) {
  if (shape.filter_size() == 0) return;
  for_each_run(shape.windows, 0, shape.windows.output_rows(), [&](const WindowRun& run) {
    for (int64_t window = 0; window < run.count; ++window) {
      for (int64_t tap = 0; tap < run.taps; ++tap) {
        for (int64_t channel = 0; channel < run.channels; ++channel) {
          const int64_t x = run.input + window * run.input_stride + run.offsets[tap] + channel;
          const int64_t w = (run.indices[tap] * run.channels + channel) * shape.filters;
          const int64_t y = (run.first + window) * shape.filters;
          for (int64_t filter = 0; filter < shape.filters; ++filter) term(x, w + filter, y + filter);
        }
      }
    }
  });
}

template <class T>
void add_product(T& sum, T a, T b) {
  // A product of int32_t cannot overflow int64_t, and narrowing it again wraps around.
  using Wide = std::conditional_t<std::is_same_v<T, int32_t>, int64_t, T>;
  sum = static_cast<T>(sum + static_cast<Wide>(a) * b);
}

// The filter is a matrix whose rows are `filter_stride` apart.
template <class T>
void convolve_by_products(const Convolution& shape, const T* input, const T* filter, int64_t filter_stride, T* output,
                          const Epilogue<T>& epilogue) {
  if constexpr (std::is_same_v<T, float>) {
    if (suits_winograd(shape)) {
      const Scratch<float> transformed(winograd_filter_size(shape));
      transform_winograd_filter(shape, filter, filter_stride, transformed.data());
      if (try_winograd_convolve(shape, input, transformed.data(), output, epilogue)) return;
    }
  }
  multiply_patches(shape, /*groups=*/1, input, {.values = filter, .stride = filter_stride}, output, epilogue);
}

// The filter's gradient = transpose(patches) * upstream.
template <class T>
void multiply_transposed_patches(const Convolution& shape, const T* input, const T* upstream, T* gradient) {
  if constexpr (std::is_same_v<T, float>) {
    if (suits_winograd(shape) && try_winograd_filter_gradient(shape, input, upstream, gradient)) return;
  }

  const TileKernels<T>& tile = tile_kernels<T>();
  const Windows& windows = shape.windows;
  const auto sum_rows = [&](int64_t first_row, int64_t end_row, T* sum) {
    Patches<T> patches(windows, input, band_rows(windows, kBandWindows));
    patches.for_each_band(first_row, end_row, [&](int64_t begin, int64_t end) {
      multiply_blocked(tile, {.m = shape.patch_size(),
                              .n = shape.filters,
                              .k = (end - begin) * windows.columns.output,
                              .a = patches.values(),
                              .a_rows = {.table = patches.tap_offsets()},
                              .a_columns = {.table = patches.window_offsets()},
                              .b = upstream + begin * windows.columns.output * shape.filters,
                              .b_storage = Storage::plain,
                              .b_stride = shape.filters,
                              .c = sum,
                              .c_stride = shape.filters,
                              .accumulate = begin != first_row});
    });
  };
  const int parts = threads_for_filter_gradient(windows, output_row_cost(tile, shape));
  sum_in_parts(parts, windows.output_rows(), gradient, shape.filter_size(), sum_rows);
}

// The windows of the transposed convolution, which goes from the output back to the input. The stride must be 1.
WindowAxis transposed(const WindowAxis& axis) {
  return {.input = axis.output,
          .output = axis.input,
          .taps = axis.taps,
          .stride = 1,
          .dilation = axis.dilation,
          .padding = axis.span(1) - 1 - axis.padding};
}

// With strides of 1, the input's gradient is itself a convolution: of the upstream gradient, by the filter with its
// taps reversed and with channels and filters exchanged.
template <class T>
void convolve_by_flipped_filter(const Convolution& shape, const T* filter, const T* upstream, T* gradient) {
  const TileKernels<T>& tile = tile_kernels<T>();
  const Windows& windows = shape.windows;
  const int64_t taps = windows.taps();
  const int64_t flipped_stride = tile.padded(windows.channels);
  const int64_t flipped_tap_size = shape.filters * flipped_stride;

  const Scratch<T> flipped(taps * flipped_tap_size);
  parallel_for(taps, flipped_tap_size, [&](int64_t begin, int64_t end) {
    for (int64_t tap = begin; tap < end; ++tap) {
      const T* from = filter + tap * windows.channels * shape.filters;
      T* to = flipped.data() + (taps - 1 - tap) * flipped_tap_size;
      tile.pack_transposed(from, /*stride=*/shape.filters, /*depth=*/shape.filters, windows.channels, to);
    }
  });

  const Convolution backwards = {.windows = {.batch = windows.batch,
                                             .rows = transposed(windows.rows),
                                             .columns = transposed(windows.columns),
                                             .channels = shape.filters},
                                 .filters = windows.channels};
  convolve_by_products<T>(backwards, upstream, flipped.data(), flipped_stride, gradient, /*epilogue=*/{});
}

// The input's gradient by col2im. For each band, it computes the patches' gradient, upstream * transpose(filter), and
// adds each entry to the pixel that it belongs to. Patches overlap, so a thread takes whole images.
template <class T>
void scatter_patch_gradients(const Convolution& shape, const T* filter, const T* upstream, T* gradient) {
  const TileKernels<T>& tile = tile_kernels<T>();
  const auto scatter = window_loops<T>().scatter_patches;
  const Windows& windows = shape.windows;
  const int64_t height = windows.rows.output;
  const int64_t width = windows.columns.output;
  const int64_t patch_stride = tile.padded(shape.patch_size());

  const Scratch<T> packed_filter(shape.filters * patch_stride);
  pack_panels(tile, filter, Storage::transposed, /*stride=*/shape.filters, /*k=*/shape.filters, shape.patch_size(),
              packed_filter.data());

  // These bands are small, because their patches are written out, and take far more room than the pixels under them.
  const int64_t band_height = std::max<int64_t>(1, 2 * kChunkRows / width);
  parallel_for(windows.batch, height * output_row_cost(tile, shape), [&](int64_t first_image, int64_t end_image) {
    std::fill(gradient + first_image * windows.image_size(), gradient + end_image * windows.image_size(), T{0});
    const Scratch<T> patches(band_height * width * patch_stride);
    for (int64_t begin = first_image * height; begin < end_image * height; begin += band_height) {
      const int64_t end = std::min(begin + band_height, end_image * height);
      const int64_t first_window = begin * width;
      multiply_blocked(tile, {.m = (end - begin) * width,
                              .n = patch_stride,
                              .k = shape.filters,
                              .a = upstream + first_window * shape.filters,
                              .a_rows = {.stride = shape.filters},
                              .a_columns = {.stride = 1},
                              .b = packed_filter.data(),
                              .b_storage = Storage::packed,
                              .b_stride = 0,
                              .c = patches.data(),
                              .c_stride = patch_stride});
      for_each_run(windows, begin, end, [&](const WindowRun& run) {
        scatter(run, &patches[(run.first - first_window) * patch_stride], patch_stride, gradient);
      });
    }
  });
}

// With larger strides, most of the transposed convolution's products would be with zeros. With few channels, most lanes
// of its vectors would be unused.
bool suits_flipped_filter(const Windows& windows) {
  constexpr int64_t kLeastChannels = 4;
  return windows.rows.stride == 1 && windows.columns.stride == 1 && windows.channels >= kLeastChannels;
}

}  // namespace

template <class T>
void apply_epilogue(const Convolution& shape, const Epilogue<T>& epilogue, T* output) {
  if (epilogue.bias == nullptr && epilogue.addend == nullptr && !epilogue.relu) return;
  const int64_t filters = shape.filters;
  parallel_for(shape.window_count(), filters, [&](int64_t begin, int64_t end) {
    if constexpr (std::is_floating_point_v<T>) {
      Epilogue<T> part;
      offset_epilogue(epilogue, begin, /*column=*/0, part);
      tile_kernels<T>().apply_epilogue(output + begin * filters, filters, end - begin, filters, part);
    } else {
      for (int64_t window = begin; window < end; ++window) {
        for (int64_t filter = 0; filter < filters; ++filter) {
          T& value = output[window * filters + filter];
          if (epilogue.bias != nullptr) add_product(value, epilogue.bias[filter], T{1});
          if (epilogue.addend != nullptr)
            add_product(value, epilogue.addend[window * epilogue.addend_stride + filter], T{1});
          if (epilogue.relu) value = std::clamp(value, T{0}, epilogue.ceiling.value_or(std::numeric_limits<T>::max()));
        }
      }
    }
  });
}

template <class T>
void convolve(const Convolution& shape, const T* input, const T* filter, T* output, const Epilogue<T>& epilogue) {
  if constexpr (std::is_floating_point_v<T>) {
    if (suits_tile(shape)) {
      convolve_by_products(shape, input, filter, shape.filters, output, epilogue);
      return;
    }
  }

  std::fill_n(output, shape.window_count() * shape.filters, T{0});
  for_each_term(shape, [&](int64_t x, int64_t w, int64_t y) { add_product(output[y], input[x], filter[w]); });
  apply_epilogue(shape, epilogue, output);
}

template <class T>
void convolve_input_gradient(const Convolution& shape, const T* filter, const T* upstream, T* gradient) {
  if constexpr (std::is_floating_point_v<T>) {
    if (suits_tile(shape)) {
      if (suits_flipped_filter(shape.windows)) {
        convolve_by_flipped_filter(shape, filter, upstream, gradient);
      } else {
        scatter_patch_gradients(shape, filter, upstream, gradient);
      }
      return;
    }
  }

  std::fill_n(gradient, shape.windows.batch * shape.windows.image_size(), T{0});
  for_each_term(shape, [&](int64_t x, int64_t w, int64_t y) { add_product(gradient[x], filter[w], upstream[y]); });
}

template <class T>
void convolve_filter_gradient(const Convolution& shape, const T* input, const T* upstream, T* gradient) {
  if constexpr (std::is_floating_point_v<T>) {
    if (suits_tile(shape)) {
      multiply_transposed_patches(shape, input, upstream, gradient);
      return;
    }
  }

  std::fill_n(gradient, shape.filter_size(), T{0});
  for_each_term(shape, [&](int64_t x, int64_t w, int64_t y) { add_product(gradient[w], input[x], upstream[y]); });
}

template void apply_epilogue(const Convolution&, const Epilogue<float>&, float*);
template void apply_epilogue(const Convolution&, const Epilogue<double>&, double*);
template void apply_epilogue(const Convolution&, const Epilogue<int32_t>&, int32_t*);
template void convolve(const Convolution&, const float*, const float*, float*, const Epilogue<float>&);
template void convolve(const Convolution&, const double*, const double*, double*, const Epilogue<double>&);
template void convolve(const Convolution&, const int32_t*, const int32_t*, int32_t*, const Epilogue<int32_t>&);
template void convolve_input_gradient(const Convolution&, const float*, const float*, float*);
template void convolve_input_gradient(const Convolution&, const double*, const double*, double*);
template void convolve_input_gradient(const Convolution&, const int32_t*, const int32_t*, int32_t*);
template void convolve_filter_gradient(const Convolution&, const float*, const float*, float*);
template void convolve_filter_gradient(const Convolution&, const double*, const double*, double*);
template void convolve_filter_gradient(const Convolution&, const int32_t*, const int32_t*, int32_t*);

}  // namespace tapeflow::kernels
