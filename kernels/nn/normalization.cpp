#include "kernels/nn/normalization.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/nn/normalization_loops.hpp"
#include "kernels/reduce/reduce.hpp"
#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {
namespace {

// The work for one element, in the units of parallel.hpp.
constexpr int64_t kElementCost = 3;

template <class T>
void reduce_columns(Reducer reducer, const T* in, int64_t rows, int64_t columns, T* out) {
  reduce(reducer, plan_reduction(std::array{rows, columns}, /*axis_mask=*/0b01), in, out);
}

// A matrix cut into blocks, which are divided among threads. Each `rows_joined` consecutive rows of the matrix are read
// as one wide row, and a block has kNormBlockRows wide rows. The last block, and its last wide row, may be short.
struct RowBlocks {
  int64_t rows;
  int64_t columns;
  int64_t rows_joined;

  int64_t width() const { return rows_joined * columns; }
  int64_t count() const { return (rows + kNormBlockRows * rows_joined - 1) / (kNormBlockRows * rows_joined); }

  // Calls `body(block, first, size)` for each block, in parallel. It covers the elements [first, first + size).
  template <class Body>
  void for_each(const Body& body) const {
    const int64_t full_size = kNormBlockRows * width();
    parallel_for(count(), full_size * kElementCost, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        const int64_t first = block * full_size;
        body(block, first, std::min(full_size, rows * columns - first));
      }
    });
  }
};

// The blocks of batch normalisation. A matrix with few columns would leave lanes idle, so its rows are joined until
// they make several whole vectors on any target.
RowBlocks batch_norm_blocks(int64_t rows, int64_t columns) {
  constexpr int64_t kMostLanes = 16;
  constexpr int64_t kLeastWidth = 8 * kMostLanes;
  int64_t rows_joined = columns >= kLeastWidth ? 1 : kMostLanes / std::gcd(columns, kMostLanes);
  while (rows_joined * columns < kLeastWidth) rows_joined *= 2;
  return {.rows = rows, .columns = columns, .rows_joined = rows_joined};
}

// A value for each column, repeated to fill a wide row.
template <class T>
class PerColumn {
 public:
  template <class ValueOf>
  PerColumn(const RowBlocks& blocks, const ValueOf& value_of) : values_(blocks.width()) {
    for (int64_t j = 0; j < blocks.columns; ++j) values_[j] = static_cast<T>(value_of(j));
    for (int64_t j = blocks.columns; j < blocks.width(); ++j) values_[j] = values_[j - blocks.columns];
  }
  PerColumn(const RowBlocks& blocks, const T* values) : PerColumn(blocks, [values](int64_t j) { return values[j]; }) {}

  const T* data() const { return values_.data(); }

 private:
  Scratch<T> values_;
};

// The sum of each column. Each block has its own partial sums, which are added pairwise at the end, so the result does
// not depend on how the blocks were divided among threads.
template <class T>
class ColumnSums {
 public:
  explicit ColumnSums(const RowBlocks& blocks) : blocks_(blocks), partial_(blocks.count() * blocks.width()) {}

  // Zeroes a block's partial sums, which make one wide row, and returns them.
  T* start(int64_t block) const {
    T* sums = &partial_[block * blocks_.width()];
    std::fill_n(sums, blocks_.width(), T{0});
    return sums;
  }

  void finish(T* out) const {
    reduce_columns(Reducer::sum, partial_.data(), blocks_.count() * blocks_.rows_joined, blocks_.columns, out);
  }

 private:
  RowBlocks blocks_;
  Scratch<T> partial_;
};

template <class T>
double inverse_deviation(const Normalization& shape, T variance) {
  return 1 / std::sqrt(variance + shape.epsilon);
}

Normalization with_rows(const Normalization& shape, int64_t rows) {
  return {.rows = rows, .columns = shape.columns, .epsilon = shape.epsilon};
}

}  // namespace

template <class T>
void layer_norm(const Normalization& shape, const T* x, const T* gain, const T* bias, T* out) {
  if (shape.columns == 0) return;

  // Long rows are taken fewer at a time, so that they are still in the L1 cache for the next pass over them.
  constexpr int64_t kCachedElements = 4096;
  const int64_t block_rows = std::clamp<int64_t>(kCachedElements / shape.columns, 1, kNormBlockRows);
  parallel_for(shape.rows, shape.columns * kElementCost, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; row += block_rows) {
      const Normalization block = with_rows(shape, std::min(block_rows, end - row));
      const int64_t first = row * shape.columns;
      normalization_loops<T>().layer_norm(block, x + first, gain, bias, out + first);
    }
  });
}

template <class T>
void layer_norm_backward(const Normalization& shape, const T* x, const T* gain, const T* upstream,
                         const NormGradients<T>& out) {
  if (shape.columns == 0) return;

  const RowBlocks blocks = {.rows = shape.rows, .columns = shape.columns, .rows_joined = 1};
  const ColumnSums<T> gain_sums(blocks);
  const ColumnSums<T> bias_sums(blocks);
  blocks.for_each([&](int64_t block, int64_t first, int64_t size) {
    const Normalization block_shape = with_rows(shape, size / shape.columns);
    const NormGradients<T> block_out = {
        .x = out.x + first, .gain = gain_sums.start(block), .bias = bias_sums.start(block)};
    normalization_loops<T>().layer_norm_backward(block_shape, x + first, gain, upstream + first, block_out);
  });
  gain_sums.finish(out.gain);
  bias_sums.finish(out.bias);
}

template <class T>
void column_moments(const T* x, int64_t rows, int64_t columns, T* mean, T* variance) {
  if (columns == 0) return;
  reduce_columns(Reducer::mean, x, rows, columns, mean);

  const RowBlocks blocks = batch_norm_blocks(rows, columns);
  const PerColumn<T> wide_mean(blocks, static_cast<const T*>(mean));
  const ColumnSums<T> squares(blocks);
  blocks.for_each([&](int64_t block, int64_t first, int64_t size) {
    normalization_loops<T>().add_squares(size, blocks.width(), x + first, wide_mean.data(), squares.start(block));
  });
  squares.finish(variance);

  // An infinite variance would normalise every value to zero, which looks plausible. NaN shows the overflow.
  for (int64_t j = 0; j < columns; ++j) {
    variance[j] = std::isinf(variance[j]) ? std::numeric_limits<T>::quiet_NaN() : variance[j] / static_cast<T>(rows);
  }
}

template <class T>
void batch_norm(const Normalization& shape, const T* x, ColumnStatistics<T> statistics, const T* gain, const T* bias,
                T* out) {
  if (shape.columns == 0) return;

  const RowBlocks blocks = batch_norm_blocks(shape.rows, shape.columns);
  const PerColumn<T> mean(blocks, statistics.mean);
  const PerColumn<T> offset(blocks, bias);
  const PerColumn<T> factor(blocks,
                            [&](int64_t j) { return gain[j] * inverse_deviation(shape, statistics.variance[j]); });
  blocks.for_each([&](int64_t /*block*/, int64_t first, int64_t size) {
    normalization_loops<T>().rescale(size, blocks.width(), x + first, mean.data(), factor.data(), offset.data(),
                                     out + first);
  });
}

template <class T>
void batch_norm_backward(const Normalization& shape, bool training, const T* x, ColumnStatistics<T> statistics,
                         const T* gain, const T* upstream, const NormGradients<T>& out) {
  if (shape.columns == 0) return;
  const NormalizationLoops<T>& loops = normalization_loops<T>();
  const RowBlocks blocks = batch_norm_blocks(shape.rows, shape.columns);
  const PerColumn<T> mean(blocks, statistics.mean);
  const auto scale = [&](int64_t j) { return inverse_deviation(shape, statistics.variance[j]); };

  // The gradient of the bias is sum(upstream), and that of the gain is sum(upstream * (x - mean)) * scale.
  const ColumnSums<T> sums(blocks);
  const ColumnSums<T> products(blocks);
  blocks.for_each([&](int64_t block, int64_t first, int64_t size) {
    loops.add_products(size, blocks.width(), x + first, mean.data(), upstream + first, sums.start(block),
                       products.start(block));
  });
  sums.finish(out.bias);
  products.finish(out.gain);
  for (int64_t j = 0; j < shape.columns; ++j) out.gain[j] = static_cast<T>(out.gain[j] * scale(j));

  // The gradient of x is direct * upstream. In training, x also affects the result through the statistics, which adds
  // via_mean + via_variance * (x - mean).
  const auto rows = static_cast<double>(shape.rows);
  const PerColumn<T> direct(blocks, [&](int64_t j) { return gain[j] * scale(j); });
  const PerColumn<T> via_mean(blocks, [&](int64_t j) { return -direct.data()[j] * out.bias[j] / rows; });
  const PerColumn<T> via_variance(blocks, [&](int64_t j) { return -direct.data()[j] * out.gain[j] * scale(j) / rows; });
  blocks.for_each([&](int64_t /*block*/, int64_t first, int64_t size) {
    if (training) {
      loops.rescale(size, blocks.width(), x + first, mean.data(), via_variance.data(), via_mean.data(), out.x + first);
    } else {
      std::fill_n(out.x + first, size, T{0});
    }
    loops.add_scaled(size, blocks.width(), upstream + first, direct.data(), out.x + first);
  });
}

template void layer_norm(const Normalization&, const float*, const float*, const float*, float*);
template void layer_norm(const Normalization&, const double*, const double*, const double*, double*);
template void layer_norm_backward(const Normalization&, const float*, const float*, const float*,
                                  const NormGradients<float>&);
template void layer_norm_backward(const Normalization&, const double*, const double*, const double*,
                                  const NormGradients<double>&);
template void column_moments(const float*, int64_t, int64_t, float*, float*);
template void column_moments(const double*, int64_t, int64_t, double*, double*);
template void batch_norm(const Normalization&, const float*, ColumnStatistics<float>, const float*, const float*,
                         float*);
template void batch_norm(const Normalization&, const double*, ColumnStatistics<double>, const double*, const double*,
                         double*);
template void batch_norm_backward(const Normalization&, bool, const float*, ColumnStatistics<float>, const float*,
                                  const float*, const NormGradients<float>&);
template void batch_norm_backward(const Normalization&, bool, const double*, ColumnStatistics<double>, const double*,
                                  const double*, const NormGradients<double>&);

}  // namespace tapeflow::kernels
