#include "kernels/nn/softmax.hpp"

#include <algorithm>

#include "kernels/nn/softmax_loops.hpp"
#include "kernels/runtime/parallel.hpp"

namespace tapeflow::kernels {
namespace {

constexpr int64_t kBlockElements = 2048;  // A block's logits and results stay in the first-level cache.
constexpr int64_t kBlockRows = 128;
constexpr int64_t kElementCost = 6;

// Writes the softmax of a block of rows to `out`, then calls `finish(first row, rows, largest, log_totals)`.
template <class T, class Finish>
void softmax_in_blocks(const T* logits, int64_t rows, int64_t columns, T* out, const Finish& finish) {
  const int64_t block = std::clamp<int64_t>(kBlockElements / std::max<int64_t>(columns, 1), 1, kBlockRows);
  parallel_for(rows, columns * kElementCost, [&](int64_t begin, int64_t end) {
    T largest[kBlockRows], log_totals[kBlockRows];
    for (int64_t first = begin; first < end; first += block) {
      const int64_t count = std::min(block, end - first);
      softmax_loops<T>().softmax(logits + first * columns, count, columns, out + first * columns, largest, log_totals);
      finish(first, count, largest, log_totals);
    }
  });
}

}  // namespace

template <class T>
void softmax(const T* logits, int64_t rows, int64_t columns, T* out) {
  softmax_in_blocks(logits, rows, columns, out, [](int64_t, int64_t, const T*, const T*) {});
}

template <class T>
void log_softmax(const T* logits, int64_t rows, int64_t columns, T* out) {
  softmax_in_blocks(logits, rows, columns, out,
                    [=](int64_t first, int64_t count, const T* largest, const T* log_totals) {
                      softmax_loops<T>().log_softmax(logits + first * columns, count, columns, largest, log_totals,
                                                     out + first * columns);
                    });
}

template <class T>
void softmax_backward(const T* probabilities, const T* upstream, int64_t rows, int64_t columns, T* out) {
  parallel_for(rows, 2 * columns, [=](int64_t begin, int64_t end) {
    const int64_t start = begin * columns;
    softmax_loops<T>().backward(probabilities + start, upstream + start, end - begin, columns, out + start);
  });
}

template <class T>
void cross_entropy(const T* logits, const T* labels, int64_t rows, int64_t columns, T* losses, T* slopes) {
  const auto finish_row = softmax_loops<T>().cross_entropy;
  softmax_in_blocks(
      logits, rows, columns, slopes, [=](int64_t first, int64_t count, const T* largest, const T* log_totals) {
        for (int64_t r = 0; r < count; ++r) {
          const int64_t start = (first + r) * columns;
          losses[first + r] =
              finish_row(logits + start, labels + start, columns, largest[r], log_totals[r], slopes + start);
        }
      });
}

template <class T, class Index>
void sparse_cross_entropy(const T* logits, const Index* labels, int64_t rows, int64_t columns, T* losses, T* slopes) {
  softmax_in_blocks(logits, rows, columns, slopes,
                    [=](int64_t first, int64_t count, const T* largest, const T* log_totals) {
                      for (int64_t r = 0; r < count; ++r) {
                        const int64_t chosen = (first + r) * columns + labels[first + r];
                        losses[first + r] = log_totals[r] - (logits[chosen] - largest[r]);
                        slopes[chosen] -= 1;
                      }
                    });
}

template void softmax(const float*, int64_t, int64_t, float*);
template void softmax(const double*, int64_t, int64_t, double*);
template void log_softmax(const float*, int64_t, int64_t, float*);
template void log_softmax(const double*, int64_t, int64_t, double*);
template void softmax_backward(const float*, const float*, int64_t, int64_t, float*);
template void softmax_backward(const double*, const double*, int64_t, int64_t, double*);
template void cross_entropy(const float*, const float*, int64_t, int64_t, float*, float*);
template void cross_entropy(const double*, const double*, int64_t, int64_t, double*, double*);
template void sparse_cross_entropy(const float*, const int32_t*, int64_t, int64_t, float*, float*);
template void sparse_cross_entropy(const float*, const int64_t*, int64_t, int64_t, float*, float*);
template void sparse_cross_entropy(const double*, const int32_t*, int64_t, int64_t, double*, double*);
template void sparse_cross_entropy(const double*, const int64_t*, int64_t, int64_t, double*, double*);

}  // namespace tapeflow::kernels
