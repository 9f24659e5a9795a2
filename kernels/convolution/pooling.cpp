#include "kernels/convolution/pooling.hpp"

#include <algorithm>
#include <type_traits>

#include "kernels/convolution/window_loops.hpp"
#include "kernels/runtime/parallel.hpp"

namespace tapeflow::kernels {
namespace {

int64_t output_row_cost(const Windows& w) {
  return w.columns.output * w.channels * std::min(w.rows.taps, w.rows.input) *
         std::min(w.columns.taps, w.columns.input);
}

template <class Body>
void for_each_run(const Windows& windows, const Body& body) {
  if (windows.channels == 0) return;
  parallel_for(windows.output_rows(), output_row_cost(windows), [&](int64_t begin, int64_t end) {
    for (WindowRuns runs(windows, begin, end); const WindowRun* run = runs.next();) body(*run);
  });
}

// Windows that overlap add to the same place, so a thread takes whole images, and clears each just before its turn.
template <class T, class Body>
void add_each_run(const Windows& windows, T* images, const Body& body) {
  if (windows.image_size() == 0) return;
  const int64_t rows = windows.rows.output;
  parallel_for(windows.batch, rows * output_row_cost(windows), [&](int64_t begin, int64_t end) {
    for (int64_t image = begin; image < end; ++image) {
      std::fill_n(images + image * windows.image_size(), windows.image_size(), T{0});
      for (WindowRuns runs(windows, image * rows, (image + 1) * rows); const WindowRun* run = runs.next();) body(*run);
    }
  });
}

bool covers_each_position_once(const WindowAxis& axis) {
  return axis.stride == axis.taps && axis.span(axis.output) - axis.padding >= axis.input;
}

template <class T>
void integer_max(const WindowRun& run, const T* input, T* output) {
  for (int64_t i = 0; i < run.count; ++i) {
    const T* window = input + run.input + i * run.input_step;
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
    for_each_run(windows, [&](const WindowRun& run) { integer_max(run, input, output); });
  } else {
    const auto loop = window_loops<T>().max;
    for_each_run(windows, [&](const WindowRun& run) { loop(run, input, output); });
  }
}

template <class T>
void max_pool_gradient(const Windows& windows, const T* input, const T* upstream, T* gradient) {
  const auto loop = window_loops<T>().scatter_to_max;
  const bool overwrite = covers_each_position_once(windows.rows) && covers_each_position_once(windows.columns);
  const auto scatter = [&](const WindowRun& run) { loop(run, input, upstream, gradient, overwrite); };
  return overwrite ? for_each_run(windows, scatter) : add_each_run(windows, gradient, scatter);
}

template <class T>
void max_pool_select(const Windows& windows, const T* input, const T* values, T* output) {
  const auto loop = window_loops<T>().gather_at_max;
  for_each_run(windows, [&](const WindowRun& run) { loop(run, input, values, output); });
}

template <class T>
void average_pool(const Windows& windows, const T* input, T* output) {
  const auto loop = window_loops<T>().average;
  for_each_run(windows, [&](const WindowRun& run) { loop(run, input, output); });
}

template <class T>
void average_pool_gradient(const Windows& windows, const T* upstream, T* gradient) {
  const auto loop = window_loops<T>().scatter_evenly;
  add_each_run(windows, gradient, [&](const WindowRun& run) { loop(run, upstream, gradient); });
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
