#include "kernels/nn/softmax.hpp"

#include <algorithm>

#include "kernels/nn/softmax_loops.hpp"
#include "kernels/runtime/parallel.hpp"

namespace tapeflow::kernels {
namespace {

// Rows are processed in blocks, which are small enough for their logits and results to stay in the L1 cache.
constexpr int64_t kBlockElements = 2048;
constexpr int64_t kMaxBlockRows = 128;

// The work for one element, in the units of parallel.hpp.
constexpr int64_t kForwardCost = 6;
constexpr int64_t kBackwardCost = 2;

// A block of rows whose softmax has just been computed. The arrays have one value for each row of the block.
template <class T>
struct SoftmaxBlock {
  int64_t first_row;
  int64_t rows;
  const T* largest;     // The largest logit.
  const T* log_totals;  // log(sum(exp(logit - largest)))
};

// Writes the softmax of each row to `out`, and calls `finish(block)` for each block while it is still in the cache.
template <class T, class Finish>
void softmax_in_blocks(const T* logits, int64_t rows, int64_t columns, T* out, const Finish& finish) {
  const int64_t block_rows = std::clamp<int64_t>(kBlockElements / std::max<int64_t>(columns, 1), 1, kMaxBlockRows);
  parallel_for(rows, columns * kForwardCost, [&](int64_t begin, int64_t end) {
    T largest[kMaxBlockRows];
    T log_totals[kMaxBlockRows];
    for (int64_t first = begin; first < end; first += block_rows) {
      const int64_t count = std::min(block_rows, end - first);
      softmax_loops<T>().softmax(logits + first * columns, count, columns, out + first * columns, largest, log_totals);
      finish(SoftmaxBlock<T>{.first_row = first, .rows = count, .largest = largest, .log_totals = log_totals});
    }
  });
}

}  // namespace

template <class T>
void softmax(const T* logits, int64_t rows, int64_t columns, T* out) {
  softmax_in_blocks(logits, rows, columns, out, [](const SoftmaxBlock<T>& /*block*/) {});
}

template <class T>
void log_softmax(const T* logits, int64_t rows, int64_t columns, T* out) {
  softmax_in_blocks(logits, rows, columns, out, [=](const SoftmaxBlock<T>& block) {
    const int64_t start = block.first_row * columns;
    softmax_loops<T>().log_softmax(logits + start, block.rows, columns, block.largest, block.log_totals, out + start);
  });
}

template <class T>
void softmax_backward(const T* probabilities, const T* upstream, int64_t rows, int64_t columns, T* out) {
  parallel_for(rows, kBackwardCost * columns, [=](int64_t begin, int64_t end) {
    const int64_t start = begin * columns;
    softmax_loops<T>().backward(probabilities + start, upstream + start, end - begin, columns, out + start);
  });
}

template <class T>
void cross_entropy(const T* logits, const T* labels, int64_t rows, int64_t columns, T* losses, T* gradients) {
  const auto finish_row = softmax_loops<T>().cross_entropy;
  softmax_in_blocks(logits, rows, columns, gradients, [=](const SoftmaxBlock<T>& block) {
    for (int64_t r = 0; r < block.rows; ++r) {
      const int64_t row = block.first_row + r;
      const int64_t start = row * columns;
      losses[row] =
          finish_row(logits + start, labels + start, columns, block.largest[r], block.log_totals[r], gradients + start);
    }
  });
}

template <class T, class Index>
void sparse_cross_entropy(const T* logits, const Index* labels, int64_t rows, int64_t columns, T* losses,
                          T* gradients) {
  softmax_in_blocks(logits, rows, columns, gradients, [=](const SoftmaxBlock<T>& block) {
    for (int64_t r = 0; r < block.rows; ++r) {
      const int64_t row = block.first_row + r;
      const int64_t labelled = row * columns + labels[row];
      losses[row] = block.log_totals[r] - (logits[labelled] - block.largest[r]);
      gradients[labelled] -= 1;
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
