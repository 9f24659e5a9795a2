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

constexpr int64_t kElementCost = 3;

template <class T>
void reduce_columns(Reducer reducer, const T* in, int64_t rows, int64_t columns, T* out) {
  reduce(reducer, plan_reduction(std::array{rows, columns}, 1), in, out);
}

// A matrix cut into blocks of rows, which threads share. The rows of a block may each be `group` of the matrix's own.
struct Blocks {
  int64_t rows, columns, group;

  int64_t width() const { return group * columns; }
  int64_t count() const { return (rows + kNormBlockRows * group - 1) / (kNormBlockRows * group); }

  // Calls `body(block, its first element, its number of elements)`.
  template <class Body>
  void for_each(const Body& body) const {
    const int64_t size = kNormBlockRows * width();
    parallel_for(count(), size * kElementCost, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        body(block, block * size, std::min(size, rows * columns - block * size));
      }
    });
  }
};

// Few channels would leave lanes idle, so rows are joined until they make several whole vectors.
Blocks blocks_of_channels(int64_t rows, int64_t columns) {
  int64_t group = columns >= 128 ? 1 : 16 / std::gcd<int64_t>(columns, 16);
  while (group * columns < 128) group *= 2;
  return {rows, columns, group};
}

// A value for each column, repeated to the width of a block.
template <class T>
class PerColumn {
 public:
  template <class Value>
  PerColumn(const Blocks& blocks, const Value& value_of) : values_(blocks.width()) {
    for (int64_t j = 0; j < blocks.columns; ++j) values_[j] = static_cast<T>(value_of(j));
    for (int64_t j = blocks.columns; j < blocks.width(); ++j) values_[j] = values_[j - blocks.columns];
  }
  PerColumn(const Blocks& blocks, const T* values) : PerColumn(blocks, [values](int64_t j) { return values[j]; }) {}

  const T* data() const { return values_.data(); }

 private:
  Scratch<T> values_;
};

// Sums down the columns, made block by block and then added pairwise.
template <class T>
class ColumnSums {
 public:
  explicit ColumnSums(const Blocks& blocks) : blocks_(blocks), partial_(blocks.count() * blocks.width()) {}

  T* start(int64_t block) const {
    T* sums = &partial_[block * blocks_.width()];
    std::fill_n(sums, blocks_.width(), T{0});
    return sums;
  }

  void finish(T* out) const {
    reduce_columns(Reducer::sum, partial_.data(), blocks_.count() * blocks_.group, blocks_.columns, out);
  }

 private:
  Blocks blocks_;
  Scratch<T> partial_;
};

template <class T>
double inverse_deviation(const Normalization& shape, T variance) {
  return 1 / std::sqrt(variance + shape.epsilon);
}

}  // namespace

template <class T>
void layer_norm(const Normalization& shape, const T* x, const T* gain, const T* bias, T* out) {
  if (shape.columns == 0) return;
  // Long rows go fewer at a time, to be still in the first-level cache for the next pass.
  const int64_t most = std::clamp<int64_t>(4096 / shape.columns, 1, kNormBlockRows);
  parallel_for(shape.rows, shape.columns * kElementCost, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; row += most) {
      const Normalization block = {std::min(most, end - row), shape.columns, shape.epsilon};
      normalization_loops<T>().layer_norm(block, x + row * shape.columns, gain, bias, out + row * shape.columns);
    }
  });
}

template <class T>
void layer_norm_backward(const Normalization& shape, const T* x, const T* gain, const T* upstream,
                         const NormGradients<T>& out) {
  if (shape.columns == 0) return;
  const Blocks blocks = {shape.rows, shape.columns, 1};
  const ColumnSums<T> gain_sums(blocks), bias_sums(blocks);
  blocks.for_each([&](int64_t block, int64_t first, int64_t size) {
    normalization_loops<T>().layer_norm_backward({size / shape.columns, shape.columns, shape.epsilon}, x + first, gain,
                                                 upstream + first,
                                                 {out.x + first, gain_sums.start(block), bias_sums.start(block)});
  });
  gain_sums.finish(out.gain);
  bias_sums.finish(out.bias);
}

template <class T>
void column_moments(const T* x, int64_t rows, int64_t columns, T* mean, T* variance) {
  if (columns == 0) return;
  reduce_columns(Reducer::mean, x, rows, columns, mean);
  const Blocks blocks = blocks_of_channels(rows, columns);
  const PerColumn<T> centre(blocks, static_cast<const T*>(mean));
  const ColumnSums<T> squares(blocks);
  blocks.for_each([&](int64_t block, int64_t first, int64_t size) {
    normalization_loops<T>().add_squares(size, blocks.width(), x + first, centre.data(), squares.start(block));
  });
  squares.finish(variance);
  for (int64_t j = 0; j < columns; ++j) {
    // Dividing by a variance that overflowed would make every result zero, which looks plausible.
    variance[j] = std::isinf(variance[j]) ? std::numeric_limits<T>::quiet_NaN() : variance[j] / static_cast<T>(rows);
  }
}

template <class T>
void batch_norm(const Normalization& shape, const T* x, ColumnStatistics<T> statistics, const T* gain, const T* bias,
                T* out) {
  if (shape.columns == 0) return;
  const Blocks blocks = blocks_of_channels(shape.rows, shape.columns);
  const PerColumn<T> mean(blocks, statistics.mean), offset(blocks, bias);
  const PerColumn<T> slope(blocks,
                           [&](int64_t j) { return gain[j] * inverse_deviation(shape, statistics.variance[j]); });
  blocks.for_each([&](int64_t /*block*/, int64_t first, int64_t size) {
    normalization_loops<T>().rescale(size, blocks.width(), x + first, mean.data(), slope.data(), offset.data(),
                                     out + first);
  });
}

template <class T>
void batch_norm_backward(const Normalization& shape, bool training, const T* x, ColumnStatistics<T> statistics,
                         const T* gain, const T* upstream, const NormGradients<T>& out) {
  if (shape.columns == 0) return;
  const NormalizationLoops<T>& loops = normalization_loops<T>();
  const Blocks blocks = blocks_of_channels(shape.rows, shape.columns);
  const PerColumn<T> mean(blocks, statistics.mean);
  const ColumnSums<T> sums(blocks), products(blocks);
  blocks.for_each([&](int64_t block, int64_t first, int64_t size) {
    loops.add_products(size, blocks.width(), x + first, mean.data(), upstream + first, sums.start(block),
                       products.start(block));
  });
  sums.finish(out.bias);
  products.finish(out.gain);
  const auto scale = [&](int64_t j) { return inverse_deviation(shape, statistics.variance[j]); };
  for (int64_t j = 0; j < shape.columns; ++j) out.gain[j] = static_cast<T>(out.gain[j] * scale(j));

  // The gradient of x is slope * upstream, less what passes through the mean (level) and the variance (tilt).
  const auto rows = static_cast<double>(shape.rows);
  const PerColumn<T> slope(blocks, [&](int64_t j) { return gain[j] * scale(j); });
  const PerColumn<T> level(blocks, [&](int64_t j) { return -slope.data()[j] * out.bias[j] / rows; });
  const PerColumn<T> tilt(blocks, [&](int64_t j) { return -slope.data()[j] * out.gain[j] * scale(j) / rows; });
  blocks.for_each([&](int64_t /*block*/, int64_t first, int64_t size) {
    if (training) {
      loops.rescale(size, blocks.width(), x + first, mean.data(), tilt.data(), level.data(), out.x + first);
    } else {
      std::fill_n(out.x + first, size, T{0});
    }
    loops.add_scaled(size, blocks.width(), upstream + first, slope.data(), out.x + first);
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
