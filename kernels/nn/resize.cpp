#include "kernels/nn/resize.hpp"

#include <algorithm>
#include <utility>

#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {
namespace {

// The work for one element of the result, in the units of parallel.hpp.
constexpr int64_t kCost = 4;

// In this form, equal pixels give exactly their value.
template <class Pixel, class T>
void interpolate(const Pixel* below, const Pixel* above, T weight, int64_t count, T* result) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const auto first = static_cast<T>(below[i]);
    result[i] = (static_cast<T>(above[i]) - first) * weight + first;
  }
}

template <class T>
void add_scaled(const T* terms, T weight, int64_t count, T* sums) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) sums[i] += terms[i] * weight;
}

// Calls `body(channels)`, with a constant for grey and colour images, whose loops over channels then unroll.
template <class Body>
void with_channels(int64_t channels, const Body& body) {
  if (channels == 1) return body(std::integral_constant<int64_t, 1>());
  if (channels == 3) return body(std::integral_constant<int64_t, 3>());
  body(channels);
}

template <class Pixel, class T>
void resize_row(const Resizing<T>& resizing, const Pixel* row, T* result) {
  with_channels(resizing.channels, [&](auto channels) {
    for (const auto& [below, above, weight] : resizing.columns) {
      interpolate(row + below * channels, row + above * channels, weight, channels, result);
      result += channels;
    }
  });
}

template <class T>
void spread_row(const Resizing<T>& resizing, const T* resized, T* row) {
  std::fill_n(row, resizing.width * resizing.channels, T{0});
  with_channels(resizing.channels, [&](auto channels) {
    for (const auto& [below, above, weight] : resizing.columns) {
      add_scaled(resized, 1 - weight, channels, row + below * channels);
      if (above != below) add_scaled(resized, weight, channels, row + above * channels);
      resized += channels;
    }
  });
}

}  // namespace

template <class Pixel, class T>
void resize_bilinear(const Resizing<T>& resizing, const Pixel* original, T* resized) {
  const int64_t num_rows = std::ssize(resizing.rows);
  const int64_t length = std::ssize(resizing.columns) * resizing.channels;
  parallel_for(resizing.images * num_rows, kCost * length, [&](int64_t begin, int64_t end) {
    // Neighbouring rows of the result read the same rows, so the last even one and the last odd one are kept.
    const Scratch<T> kept(2 * length);
    int64_t kept_rows[2] = {-1, -1};
    const auto resized_row = [&](int64_t row) {
      T* result = kept.data() + row % 2 * length;
      if (std::exchange(kept_rows[row % 2], row) != row) {
        resize_row(resizing, original + row * resizing.width * resizing.channels, result);
      }
      return result;
    };
    for (int64_t row = begin; row < end; ++row) {
      const int64_t top = row / num_rows * resizing.height;
      const auto& [below, above, weight] = resizing.rows[row % num_rows];
      interpolate(resized_row(top + below), resized_row(top + above), weight, length, resized + row * length);
    }
  });
}

// Each row of the original collects the rows that read it, so that threads write to separate rows.
template <class T>
void resize_bilinear_gradient(const Resizing<T>& resizing, const T* resized, T* original) {
  const std::vector<Between<T>>& rows = resizing.rows;
  const int64_t length = std::ssize(resizing.columns) * resizing.channels;
  const int64_t cost = kCost * length * (std::ssize(rows) / resizing.height + 1);
  parallel_for(resizing.images * resizing.height, cost, [&](int64_t begin, int64_t end) {
    const Scratch<T> sums(length);
    for (int64_t row = begin; row < end; ++row) {
      const T* image = resized + row / resizing.height * std::ssize(rows) * length;
      const int64_t own = row % resizing.height;
      std::fill_n(sums.data(), length, T{0});
      auto reader = std::ranges::lower_bound(rows, own, {}, &Between<T>::above);
      for (; reader != rows.end() && reader->below <= own; ++reader) {
        const T weight = reader->below == own ? 1 - reader->weight : reader->weight;
        add_scaled(image + (reader - rows.begin()) * length, weight, length, sums.data());
      }
      spread_row(resizing, sums.data(), original + row * resizing.width * resizing.channels);
    }
  });
}

template void resize_bilinear(const Resizing<float>&, const float*, float*);
template void resize_bilinear(const Resizing<double>&, const double*, double*);
template void resize_bilinear(const Resizing<float>&, const uint8_t*, float*);
template void resize_bilinear_gradient(const Resizing<float>&, const float*, float*);
template void resize_bilinear_gradient(const Resizing<double>&, const double*, double*);

}  // namespace tapeflow::kernels
