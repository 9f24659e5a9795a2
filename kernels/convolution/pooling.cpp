#include "kernels/convolution/pooling.hpp"

#include <algorithm>
#include <type_traits>

#include "kernels/convolution/window_loops.hpp"
#include "kernels/runtime/parallel.hpp"

namespace tapeflow::kernels {
namespace {

int64_t output_row_cost(const Windows& windows) {
  const int64_t most_row_taps = std::min(windows.rows.taps, windows.rows.input);
  const int64_t most_column_taps = std::min(windows.columns.taps, windows.columns.input);
  return windows.columns.output * windows.channels * most_row_taps * most_column_taps;
}

// Calls `body(run)` for all runs, with the output rows split among threads.
template <class Body>
void for_each_run_in_parallel(const Windows& windows, const Body& body) {
  if (windows.channels == 0) return;
  parallel_for(windows.output_rows(), output_row_cost(windows),
               [&](int64_t begin, int64_t end) { for_each_run(windows, begin, end, body); });
}

// Likewise for a `body` that adds to `images`, which start as zeros. Overlapping windows add to the same pixels, so a
// thread takes whole images. It clears each just before adding to it, so that the image is still in cache.
template <class T, class Body>
void accumulate_runs_in_parallel(const Windows& windows, T* images, const Body& body) {
  if (windows.image_size() == 0) return;
  const int64_t rows = windows.rows.output;
  parallel_for(windows.batch, rows * output_row_cost(windows), [&](int64_t begin, int64_t end) {
    for (int64_t image = begin; image < end; ++image) {
      std::fill_n(images + image * windows.image_size(), windows.image_size(), T{0});
      for_each_run(windows, image * rows, (image + 1) * rows, body);
    }
  });
}

// Whether the windows, which in pooling are never dilated, cover the input with no gap and no overlap.
bool covers_each_position_once(const WindowAxis& axis) {
  return axis.stride == axis.taps && axis.span(axis.output) - axis.padding >= axis.input;
}

template <class T>
void integer_max(const WindowRun& run, const T* input, T* output) {
  for (int64_t i = 0; i < run.count; ++i) {
    const T* window = input + run.input + i * run.input_stride;
    T* best = output + (run.first + i) * run.channels;
    std::copy_n(window, run.channels, best);
    for (int64_t t = 1; t < run.taps; ++t) {
      for (int64_t c = 0; c < run.channels; ++c) best[c] = std::max(best[c], window[run.offsets[t] + c]);
    }
  }
}

}  // namespace

template <class T>
void max_pool(const Windows& windows, const T* input, T* output) {
  if constexpr (std::is_integral_v<T>) {
    for_each_run_in_parallel(windows, [&](const WindowRun& run) { integer_max(run, input, output); });
  } else {
    const auto loop = window_loops<T>().max;
    for_each_run_in_parallel(windows, [&](const WindowRun& run) { loop(run, input, output); });
  }
}

template <class T>
void max_pool_gradient(const Windows& windows, const T* input, const T* upstream, T* gradient) {
  const auto loop = window_loops<T>().scatter_to_max;
  const bool overwrite = covers_each_position_once(windows.rows) && covers_each_position_once(windows.columns);
  const auto scatter = [&](const WindowRun& run) { loop(run, input, upstream, gradient, overwrite); };
  if (overwrite) {
    for_each_run_in_parallel(windows, scatter);
  } else {
    accumulate_runs_in_parallel(windows, gradient, scatter);
  }
}

template <class T>
void max_pool_select(const Windows& windows, const T* input, const T* values, T* output) {
  const auto loop = window_loops<T>().gather_at_max;
  for_each_run_in_parallel(windows, [&](const WindowRun& run) { loop(run, input, values, output); });
}

template <class T>
void average_pool(const Windows& windows, const T* input, T* output) {
  const auto loop = window_loops<T>().average;
  for_each_run_in_parallel(windows, [&](const WindowRun& run) { loop(run, input, output); });
}

template <class T>
void average_pool_gradient(const Windows& windows, const T* upstream, T* gradient) {
  const auto loop = window_loops<T>().scatter_evenly;
  accumulate_runs_in_parallel(windows, gradient, [&](const WindowRun& run) { loop(run, upstream, gradient); });
}

template void max_pool(const Windows&, const float*, float*);
template void max_pool(const Windows&, const double*, double*);
template void max_pool(const Windows&, const int32_t*, int32_t*);
template void max_pool(const Windows&, const int64_t*, int64_t*);
template void max_pool(const Windows&, const uint8_t*, uint8_t*);
template void max_pool_gradient(const Windows&, const float*, const float*, float*);
template void max_pool_gradient(const Windows&, const double*, const double*, double*);
template void max_pool_select(const Windows&, const float*, const float*, float*);
template void max_pool_select(const Windows&, const double*, const double*, double*);
template void average_pool(const Windows&, const float*, float*);
template void average_pool(const Windows&, const double*, double*);
template void average_pool_gradient(const Windows&, const float*, float*);
template void average_pool_gradient(const Windows&, const double*, double*);

}  // namespace tapeflow::kernels
