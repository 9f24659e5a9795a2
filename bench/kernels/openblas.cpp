#include <cblas.h>

#include <algorithm>

#include "bench/kernels/baselines.hpp"

namespace tapeflow::bench {
namespace {

struct Product {
  int64_t m, k, n;
  bool transpose_a = false, transpose_b = false;
};

template <class T>
void multiply(const Product& p, const T* a, const T* b, T* out) {
  const auto gemm = std::get<std::is_same_v<T, double>>(std::pair(&cblas_sgemm, &cblas_dgemm));
  gemm(CblasRowMajor, p.transpose_a ? CblasTrans : CblasNoTrans, p.transpose_b ? CblasTrans : CblasNoTrans, p.m, p.n,
       p.k, 1, a, p.transpose_a ? p.m : p.k, b, p.transpose_b ? p.k : p.n, 0, out, p.n);
}

// Zeros that start on a cache line, so that OpenBLAS has no handicap from split stores.
template <class T>
std::shared_ptr<T> aligned_buffer(int64_t count) {
  static constexpr std::align_val_t kCacheLine{64};
  return {new (kCacheLine) T[count](), [](T* data) { operator delete[](data, kCacheLine); }};
}

template <class T>
Body product(const Product& p, const Tensor& a, const Tensor& b) {
  return [p, left = a.values<T>(), right = b.values<T>(), out = aligned_buffer<T>(p.m * p.n)] {
    multiply(p, left.data(), right.data(), out.get());
  };
}

// Leaves the padding alone, which is zero from the start.
template <class T>
void copy_patches(const T* image, int64_t height, int64_t width, int64_t channels, int64_t window, T* patches) {
  const int64_t before = (window - 1) / 2;
  for (int64_t top = -before; top < height - before; ++top) {
    for (int64_t left = -before; left < width - before; ++left, patches += window * window * channels) {
      const int64_t first = std::max<int64_t>(left, 0), last = std::min(left + window, width);
      for (int64_t row = std::max<int64_t>(top, 0); row < std::min(top + window, height); ++row) {
        std::copy_n(image + (row * width + first) * channels, (last - first) * channels,
                    patches + ((row - top) * window + first - left) * channels);
      }
    }
  }
}

template <class T>
Body convolution(const Tensor& images, const Tensor& filters) {
  const int64_t batch = images.shape()[0], height = images.shape()[1], width = images.shape()[2];
  const int64_t window = filters.shape()[0], channels = filters.shape()[2];
  const Product p{height * width, window * window * channels, filters.shape()[3]};
  return [=, pixels = images.values<T>(), weights = filters.values<T>(), patches = aligned_buffer<T>(p.m * p.k),
          out = aligned_buffer<T>(batch * p.m * p.n)] {
    for (int64_t i = 0; i < batch; ++i) {
      copy_patches(pixels.data() + i * p.m * channels, height, width, channels, window, patches.get());
      multiply(p, patches.get(), weights.data(), out.get() + i * p.m * p.n);
    }
  };
}

}  // namespace

Body openblas_product(const Tensor& a, const Tensor& b, bool transpose_a, bool transpose_b) {
  const Product p{a.shape()[transpose_a ? 1 : 0], a.shape()[transpose_a ? 0 : 1], b.shape()[transpose_b ? 0 : 1],
                  transpose_a, transpose_b};
  return a.dtype() == float32 ? product<float>(p, a, b) : product<double>(p, a, b);
}

Body openblas_convolution(const Tensor& images, const Tensor& filters) {
  return images.dtype() == float32 ? convolution<float>(images, filters) : convolution<double>(images, filters);
}

}  // namespace tapeflow::bench
