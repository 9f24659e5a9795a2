#include <algorithm>
#include <numeric>

#include "kernels/convolution/convolution.hpp"
#include "kernels/convolution/window_loops.hpp"
#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/partial_sums.hpp"

namespace tapeflow::kernels {
namespace {

// One image at a time, with each channel repeated once for each of its filters, so that channels and filters pair up.
template <class T>
class RepeatedImage {
 public:
  explicit RepeatedImage(const Convolution& shape)
      : windows_{1, shape.windows.rows, shape.windows.columns, shape.windows.channels * shape.filters},
        repeats_(shape.filters),
        size_(shape.windows.image_size()),
        buffer_(repeats_ == 1 ? 0 : windows_.image_size()) {}

  int64_t output_start(int64_t image) const { return image * windows_.image_windows() * windows_.channels; }

  template <class Body>
  void for_each_run(const Body& body) const {
    for (WindowRuns runs(windows_, 0, windows_.rows.output); const WindowRun* run = runs.next();) body(*run);
  }

  const T* read(const T* images, int64_t image) const {
    const T* values = images + image * size_;
    if (repeats_ == 1) return values;
    for (int64_t i = 0; i < size_; ++i) std::fill_n(buffer_.data() + i * repeats_, repeats_, values[i]);
    return buffer_.data();
  }

  // `add_to` receives a repeated image of zeros, whose repeats are then summed into `images`.
  template <class AddTo>
  void write(T* images, int64_t image, const AddTo& add_to) const {
    T* const values = images + image * size_;
    T* const repeated = repeats_ == 1 ? values : buffer_.data();
    std::fill_n(repeated, windows_.image_size(), T{0});
    add_to(repeated);
    if (repeats_ == 1) return;
    for (int64_t i = 0; i < size_; ++i) {
      values[i] = std::accumulate(repeated + i * repeats_, repeated + (i + 1) * repeats_, T{0});
    }
  }

 private:
  Windows windows_;
  int64_t repeats_, size_;
  Scratch<T> buffer_;
};

int64_t image_cost(const Convolution& shape) { return shape.windows.image_windows() * shape.filter_size(); }

}  // namespace

template <class T>
void depthwise_convolve(const Convolution& shape, const T* input, const T* filter, T* output) {
  const auto loop = window_loops<T>().weigh;
  parallel_for(shape.windows.batch, image_cost(shape), [&](int64_t begin, int64_t end) {
    const RepeatedImage<T> image(shape);
    for (int64_t i = begin; i < end; ++i) {
      const T* values = image.read(input, i);
      image.for_each_run([&](const WindowRun& run) { loop(run, values, filter, output + image.output_start(i)); });
    }
  });
}

template <class T>
void depthwise_input_gradient(const Convolution& shape, const T* filter, const T* upstream, T* gradient) {
  const auto loop = window_loops<T>().scatter_weighted;
  parallel_for(shape.windows.batch, image_cost(shape), [&](int64_t begin, int64_t end) {
    const RepeatedImage<T> image(shape);
    for (int64_t i = begin; i < end; ++i) {
      image.write(gradient, i, [&](T* sums) {
        image.for_each_run([&](const WindowRun& run) { loop(run, upstream + image.output_start(i), filter, sums); });
      });
    }
  });
}

template <class T>
void depthwise_filter_gradient(const Convolution& shape, const T* input, const T* upstream, T* gradient) {
  const auto loop = window_loops<T>().add_to_weights;
  const int64_t batch = shape.windows.batch, size = shape.filter_size();
  sum_in_parts(threads_for(batch, image_cost(shape)), batch, gradient, size, [&](int64_t begin, int64_t end, T* sum) {
    const RepeatedImage<T> image(shape);
    std::fill_n(sum, size, T{0});
    for (int64_t i = begin; i < end; ++i) {
      const T* values = image.read(input, i);
      image.for_each_run([&](const WindowRun& run) { loop(run, values, upstream + image.output_start(i), sum); });
    }
  });
}

template void depthwise_convolve(const Convolution&, const float*, const float*, float*);
template void depthwise_convolve(const Convolution&, const double*, const double*, double*);
template void depthwise_input_gradient(const Convolution&, const float*, const float*, float*);
template void depthwise_input_gradient(const Convolution&, const double*, const double*, double*);
template void depthwise_filter_gradient(const Convolution&, const float*, const float*, float*);
template void depthwise_filter_gradient(const Convolution&, const double*, const double*, double*);

}  // namespace tapeflow::kernels
