// The baselines that call OpenBLAS directly.
#include <cblas.h>

#include <algorithm>
#include <memory>
#include <new>

#include "bench/kernels/baselines.hpp"

namespace tapeflow::bench {
namespace {

// out[m, n] = a[m, k] * b[k, n], all contiguous.
struct GemmShape {
  int64_t m;
  int64_t k;
  int64_t n;
  bool transpose_a = false;
  bool transpose_b = false;
};

constexpr auto* blas_gemm_for(const float* /*values*/) { return &cblas_sgemm; }
constexpr auto* blas_gemm_for(const double* /*values*/) { return &cblas_dgemm; }

template <class T>
void multiply(const GemmShape& shape, const T* a, const T* b, T* out) {
  const auto flag = [](bool transposed) { return transposed ? CblasTrans : CblasNoTrans; };
  const int64_t a_stride = shape.transpose_a ? shape.m : shape.k;
  const int64_t b_stride = shape.transpose_b ? shape.k : shape.n;
  constexpr T kAlpha = 1;
  constexpr T kBeta = 0;
  blas_gemm_for(out)(CblasRowMajor, flag(shape.transpose_a), flag(shape.transpose_b), shape.m, shape.n, shape.k, kAlpha,
                     a, a_stride, b, b_stride, kBeta, out, shape.n);
}

// Zeros that start on a cache line, so that OpenBLAS is not slowed by stores that straddle two.
template <class T>
std::shared_ptr<T> aligned_buffer(int64_t count) {
  static constexpr std::align_val_t kCacheLine{64};
  return {new (kCacheLine) T[count](), [](T* data) { operator delete[](data, kCacheLine); }};
}

template <class T>
Body product(const GemmShape& shape, const Tensor& a, const Tensor& b) {
  const auto left = a.values<T>();
  const auto right = b.values<T>();
  const auto out = aligned_buffer<T>(shape.m * shape.n);
  return [=] { multiply(shape, left.data(), right.data(), out.get()); };
}

// im2col for one image. It never writes the entries that lie in the padding, which stay zero.
template <class T>
void copy_patches(const T* image, int64_t height, int64_t width, int64_t channels, int64_t window, T* patches) {
  const int64_t padding = (window - 1) / 2;
  T* patch = patches;
  for (int64_t top = -padding; top < height - padding; ++top) {
    for (int64_t left = -padding; left < width - padding; ++left) {
      const int64_t first_column = std::max<int64_t>(left, 0);
      const int64_t end_column = std::min(left + window, width);
      for (int64_t row = std::max<int64_t>(top, 0); row < std::min(top + window, height); ++row) {
        const T* from = image + (row * width + first_column) * channels;
        T* to = patch + ((row - top) * window + first_column - left) * channels;
        std::copy_n(from, (end_column - first_column) * channels, to);
      }
      patch += window * window * channels;
    }
  }
}

template <class T>
Body convolution(const Tensor& images, const Tensor& filters) {
  const int64_t batch = images.shape()[0];
  const int64_t height = images.shape()[1];
  const int64_t width = images.shape()[2];
  const int64_t window = filters.shape()[0];
  const int64_t channels = filters.shape()[2];
  const GemmShape shape{.m = height * width, .k = window * window * channels, .n = filters.shape()[3]};

  const auto pixels = images.values<T>();
  const auto weights = filters.values<T>();
  const auto patches = aligned_buffer<T>(shape.m * shape.k);
  const auto out = aligned_buffer<T>(batch * shape.m * shape.n);
  return [=] {
    for (int64_t i = 0; i < batch; ++i) {
      copy_patches(pixels.data() + i * shape.m * channels, height, width, channels, window, patches.get());
      multiply(shape, patches.get(), weights.data(), out.get() + i * shape.m * shape.n);
    }
  };
}

}  // namespace

Body openblas_product(const Tensor& a, const Tensor& b, bool transpose_a, bool transpose_b) {
  const GemmShape shape{.m = a.shape()[transpose_a ? 1 : 0],
                        .k = a.shape()[transpose_a ? 0 : 1],
                        .n = b.shape()[transpose_b ? 0 : 1],
                        .transpose_a = transpose_a,
                        .transpose_b = transpose_b};
  return visit_floating(a.dtype(), [&]<class T>() { return product<T>(shape, a, b); });
}

Body openblas_convolution(const Tensor& images, const Tensor& filters) {
  return visit_floating(images.dtype(), [&]<class T>() { return convolution<T>(images, filters); });
}

}  // namespace tapeflow::bench
