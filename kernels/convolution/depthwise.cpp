// The depthwise convolutions of convolution.hpp.
#include <algorithm>
#include <numeric>

#include "kernels/convolution/convolution.hpp"
#include "kernels/convolution/window_loops.hpp"
#include "kernels/product/tile.hpp"
#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/partial_sums.hpp"

namespace tapeflow::kernels {
namespace {

// The SIMD loops pair each input channel with one output channel. For several filters on each channel, they work on a
// copy of one image in which each channel is repeated once for each of its filters. With one filter nothing is copied.
template <class T>
class RepeatedImage {
 public:
  explicit RepeatedImage(const Convolution& shape)
      : windows_{.batch = 1,
                 .rows = shape.windows.rows,
                 .columns = shape.windows.columns,
                 .channels = shape.windows.channels * shape.filters},
        repeats_(shape.filters),
        original_size_(shape.windows.image_size()),
        buffer_(repeats_ == 1 ? 0 : windows_.image_size()) {}

  // Where an image's results start in the output of the whole batch.
  int64_t output_offset(int64_t image) const { return image * windows_.image_windows() * windows_.channels; }

  template <class Body>
  void for_each_run(const Body& body) const {
    kernels::for_each_run(windows_, 0, windows_.rows.output, body);
  }

  // Returns one image of the batch with its channels repeated. It is valid until the next call.
  const T* read(const T* images, int64_t image) const {
    const T* values = images + image * original_size_;
    if (repeats_ == 1) return values;
    for (int64_t i = 0; i < original_size_; ++i) std::fill_n(buffer_.data() + i * repeats_, repeats_, values[i]);
    return buffer_.data();
  }

  // The transpose of `read`. Calls `add_to` with a repeated image of zeros, and then sets one image of the batch to the
  // sums over its repeats.
  template <class AddTo>
  void write(T* images, int64_t image, const AddTo& add_to) const {
    T* const values = images + image * original_size_;
    T* const repeated = repeats_ == 1 ? values : buffer_.data();
    std::fill_n(repeated, windows_.image_size(), T{0});
    add_to(repeated);
    if (repeats_ == 1) return;

    for (int64_t i = 0; i < original_size_; ++i) {
      values[i] = std::accumulate(repeated + i * repeats_, repeated + (i + 1) * repeats_, T{0});
    }
  }

 private:
  Windows windows_;  // Over one repeated image.
  int64_t repeats_;
  int64_t original_size_;
  Scratch<T> buffer_;
};

int64_t image_cost(const Convolution& shape) { return shape.windows.image_windows() * shape.filter_size(); }

}  // namespace

template <class T>
void depthwise_convolve(const Convolution& shape, const T* input, const T* filter, T* output,
                        const Epilogue<T>& epilogue) {
  const Windows& windows = shape.windows;
  const auto loop = window_loops<T>().weighted_sum_for(windows.columns);
  if (shape.filters == 1) {  // Nothing is copied, so threads can share an image.
    const int64_t row_cost = windows.columns.output * shape.filter_size();
    parallel_for(windows.output_rows(), row_cost, [&](int64_t begin, int64_t end) {
      for_each_run(windows, begin, end, [&](const WindowRun& run) { loop(run, input, filter, output, epilogue); });
    });
    return;
  }

  parallel_for(windows.batch, image_cost(shape), [&](int64_t begin, int64_t end) {
    const RepeatedImage<T> image(shape);
    for (int64_t i = begin; i < end; ++i) {
      const T* values = image.read(input, i);
      T* image_output = output + image.output_offset(i);
      Epilogue<T> part;
      offset_epilogue(epilogue, i * windows.image_windows(), /*column=*/0, part);
      image.for_each_run([&](const WindowRun& run) { loop(run, values, filter, image_output, part); });
    }
  });
}

template <class T>
void depthwise_input_gradient(const Convolution& shape, const T* filter, const T* upstream, T* gradient) {
  const auto loop = window_loops<T>().scatter_weighted;
  parallel_for(shape.windows.batch, image_cost(shape), [&](int64_t begin, int64_t end) {
    const RepeatedImage<T> image(shape);
    for (int64_t i = begin; i < end; ++i) {
      const T* image_upstream = upstream + image.output_offset(i);
      image.write(gradient, i, [&](T* sums) {
        image.for_each_run([&](const WindowRun& run) { loop(run, image_upstream, filter, sums); });
      });
    }
  });
}

template <class T>
void depthwise_filter_gradient(const Convolution& shape, const T* input, const T* upstream, T* gradient) {
  const auto loop = window_loops<T>().add_to_weights;
  const auto sum_images = [&](int64_t begin, int64_t end, T* sum) {
    const RepeatedImage<T> image(shape);
    std::fill_n(sum, shape.filter_size(), T{0});
    for (int64_t i = begin; i < end; ++i) {
      const T* values = image.read(input, i);
      const T* image_upstream = upstream + image.output_offset(i);
      image.for_each_run([&](const WindowRun& run) { loop(run, values, image_upstream, sum); });
    }
  };
  const int parts = threads_for(shape.windows.batch, image_cost(shape));
  sum_in_parts(parts, shape.windows.batch, gradient, shape.filter_size(), sum_images);
}

template void depthwise_convolve(const Convolution&, const float*, const float*, float*, const Epilogue<float>&);
template void depthwise_convolve(const Convolution&, const double*, const double*, double*, const Epilogue<double>&);
template void depthwise_input_gradient(const Convolution&, const float*, const float*, float*);
template void depthwise_input_gradient(const Convolution&, const double*, const double*, double*);
template void depthwise_filter_gradient(const Convolution&, const float*, const float*, float*);
template void depthwise_filter_gradient(const Convolution&, const double*, const double*, double*);

}  // namespace tapeflow::kernels
