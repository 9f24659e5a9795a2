#include "kernels/nn/normalization_loops.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

#include "kernels/reduce/fold.hpp"
#include "kernels/reduce/norm.hpp"
#include "kernels/runtime/scratch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/nn/normalization_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/for_each_vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

// The slow path, for a row that may be constant, or whose sum or sum of squares overflowed or underflowed.
template <class T>
HWY_NOINLINE void find_statistics_with_care(const Normalization& block, const T* row, T& mean, T& inverse_deviation) {
  const Reduction whole_row = plan_reduction(std::array{block.columns}, /*axis_mask=*/0b1);
  reduce(Reducer::mean, whole_row, row, &mean);

  const Scratch<T> centred(block.columns);
  for (int64_t j = 0; j < block.columns; ++j) centred[j] = row[j] - mean;
  T deviation = 0;
  norm({.reduction = whole_row, .average = true}, centred.data(), &deviation);
  inverse_deviation = static_cast<T>(1 / std::hypot(deviation, std::sqrt(block.epsilon)));
}

// The mean and 1 / sqrt(variance + epsilon) of each row of a block. Each pass covers the whole block before the next
// pass begins, so that no row stalls waiting for its own sum or square root.
template <class T>
struct RowStatistics {
  T mean[kNormBlockRows];
  T inverse_deviation[kNormBlockRows];

  HWY_INLINE RowStatistics(const Normalization& block, const T* x) {
    const auto count = splat(static_cast<T>(block.columns));
    const auto epsilon = splat(static_cast<T>(block.epsilon));

    fold_for<T>(Reducer::sum).each_row(x, block.rows, block.columns, mean);
    for_each_vector<T>(0, block.rows,
                       [&](VectorSlice<T> at) HWY_ATTR { at.store(hn::Div(at.load(mean), count), mean); });

    T squares[kNormBlockRows];  // The sum of each row's squared deviations.
    for (int64_t r = 0; r < block.rows; ++r) {
      const T* row = x + r * block.columns;
      const auto row_mean = splat(mean[r]);
      squares[r] = sum_over<T>(block.columns, [&](VectorSlice<T> at) HWY_ATTR {
        const auto deviation = hn::Sub(at.load(row), row_mean);
        return hn::Mul(deviation, deviation);
      });
    }

    for_each_vector<T>(0, block.rows, [&](VectorSlice<T> at) HWY_ATTR {
      const auto variance = hn::Div(at.load(squares), count);
      at.store(hn::Div(splat(T{1}), hn::Sqrt(hn::Add(variance, epsilon))), inverse_deviation);
    });
    correct_doubtful_rows(block, x, squares);
  }

  HWY_INLINE void correct_doubtful_rows(const Normalization& block, const T* x, const T* squares) {
    const auto epsilon = static_cast<T>(block.epsilon);
    // In a constant row, every deviation is just the rounding error of the mean, which kMeanTolerance bounds.
    const T rounding = kMeanTolerance<T> * kMeanTolerance<T> * static_cast<T>(block.columns);
    const auto may_be_constant = [&](int64_t r) { return squares[r] <= rounding * mean[r] * mean[r]; };
    const auto is_in_range = [&](int64_t r) { return is_accurate_sum_of_squares(squares[r] + epsilon); };

    // Doubtful rows are rare, so count them first in a loop that vectorises.
    T doubts = 0;
#pragma omp simd reduction(+ : doubts)
    for (int64_t r = 0; r < block.rows; ++r) {
      const T constant = may_be_constant(r) ? T{1} : T{0};
      const T out_of_range = is_in_range(r) ? T{0} : T{1};
      doubts += constant + out_of_range;
    }
    if (doubts == 0) return;

    for (int64_t r = 0; r < block.rows; ++r) {
      const T* row = x + r * block.columns;
      const bool mean_may_be_rounded = may_be_constant(r) && mean[r] != row[0];
      if (mean_may_be_rounded || !is_in_range(r)) find_statistics_with_care(block, row, mean[r], inverse_deviation[r]);
    }
  }
};

template <class T>
HWY_FLATTEN void layer_norm_rows(const Normalization& block, const T* x, const T* gain, const T* bias, T* out) {
  const RowStatistics<T> statistics(block, x);
  const int64_t columns = block.columns;
  for (int64_t r = 0; r < block.rows; ++r) {
    const auto mean = splat(statistics.mean[r]);
    const auto scale = splat(statistics.inverse_deviation[r]);
    for_each_vector<T>(0, columns, [&](VectorSlice<T> at) HWY_ATTR {
      const auto normalised = hn::Mul(hn::Sub(at.load(x), mean), scale);
      at.store(hn::MulAdd(normalised, at.load(gain), at.load(bias)), out);
    });
    x += columns;
    out += columns;
  }
}

// With n the normalised row and g = upstream * gain, the gradient of x is (g - mean(g) - n * mean(g * n)) / deviation.
template <class T>
HWY_FLATTEN void layer_norm_rows_backward(const Normalization& block, const T* all_x, const T* gain,
                                          const T* all_upstream, const NormGradients<T>& out) {
  const RowStatistics<T> statistics(block, all_x);
  const int64_t columns = block.columns;
  const T inverse_count = 1 / static_cast<T>(columns);
  T* const gain_sums = out.gain;
  T* const bias_sums = out.bias;

  // The first pass finds the two means of each row, and adds to the gradients of the gain and the bias.
  T mean_g[kNormBlockRows];
  T mean_gn[kNormBlockRows];
  for (int64_t r = 0; r < block.rows; ++r) {
    const T* x = all_x + r * columns;
    const T* upstream = all_upstream + r * columns;
    const auto mean = splat(statistics.mean[r]);
    const auto scale = splat(statistics.inverse_deviation[r]);
    auto sum_g = splat(T{0});
    auto sum_gn = sum_g;
    for_each_vector<T>(0, columns, [&](VectorSlice<T> at) HWY_ATTR {
      const auto dy = at.load(upstream);
      const auto gains = at.load(gain);
      const auto normalised = hn::Mul(hn::Sub(at.load(x), mean), scale);
      const auto dy_normalised = at.zero_spare_lanes(hn::Mul(dy, normalised));
      sum_g = hn::MulAdd(dy, gains, sum_g);
      sum_gn = hn::MulAdd(dy_normalised, gains, sum_gn);
      at.store(hn::Add(at.load(gain_sums), dy_normalised), gain_sums);
      at.store(hn::Add(at.load(bias_sums), dy), bias_sums);
    });
    mean_g[r] = sum_of_lanes<T>(sum_g) * inverse_count;
    mean_gn[r] = sum_of_lanes<T>(sum_gn) * inverse_count;
  }

  // The second pass writes the gradient of x.
  for (int64_t r = 0; r < block.rows; ++r) {
    const T* x = all_x + r * columns;
    const T* upstream = all_upstream + r * columns;
    T* result = out.x + r * columns;
    const auto mean = splat(statistics.mean[r]);
    const auto scale = splat(statistics.inverse_deviation[r]);
    const auto via_mean = splat(mean_g[r]);
    const auto via_variance = hn::Mul(splat(mean_gn[r]), scale);
    for_each_vector<T>(0, columns, [&](VectorSlice<T> at) HWY_ATTR {
      const auto centred_g = hn::MulSub(at.load(upstream), at.load(gain), via_mean);
      const auto deviation = hn::Sub(at.load(x), mean);
      at.store(hn::Mul(hn::NegMulAdd(deviation, via_variance, centred_g), scale), result);
    });
  }
}

// Covers `count` elements in rows of `width` with calls of `body(row, slice)`, where `row` is the offset of a row.
template <class T, class Body>
HWY_INLINE void for_each_vector_of_rows(int64_t count, int64_t width, const Body& body) {
  for (int64_t row = 0; row < count; row += width) {
    for_each_vector<T>(0, std::min(width, count - row), [&](VectorSlice<T> at) HWY_ATTR { body(row, at); });
  }
}

template <class T>
HWY_FLATTEN void add_squares(int64_t count, int64_t width, const T* x, const T* mean, T* squares) {
  for_each_vector_of_rows<T>(count, width, [&](int64_t row, VectorSlice<T> at) HWY_ATTR {
    const auto deviation = hn::Sub(at.load(x + row), at.load(mean));
    at.store(hn::MulAdd(deviation, deviation, at.load(squares)), squares);
  });
}

template <class T>
HWY_FLATTEN void add_products(int64_t count, int64_t width, const T* x, const T* mean, const T* upstream, T* sums,
                              T* products) {
  for_each_vector_of_rows<T>(count, width, [&](int64_t row, VectorSlice<T> at) HWY_ATTR {
    const auto dy = at.load(upstream + row);
    at.store(hn::Add(dy, at.load(sums)), sums);
    const auto deviation = hn::Sub(at.load(x + row), at.load(mean));
    at.store(hn::MulAdd(dy, deviation, at.load(products)), products);
  });
}

template <class T>
HWY_FLATTEN void rescale(int64_t count, int64_t width, const T* x, const T* mean, const T* factor, const T* offset,
                         T* out) {
  for_each_vector_of_rows<T>(count, width, [&](int64_t row, VectorSlice<T> at) HWY_ATTR {
    const auto deviation = hn::Sub(at.load(x + row), at.load(mean));
    at.store(hn::MulAdd(deviation, at.load(factor), at.load(offset)), out + row);
  });
}

template <class T>
HWY_FLATTEN void add_scaled(int64_t count, int64_t width, const T* terms, const T* factor, T* out) {
  for_each_vector_of_rows<T>(count, width, [&](int64_t row, VectorSlice<T> at) HWY_ATTR {
    at.store(hn::MulAdd(at.load(terms + row), at.load(factor), at.load(out + row)), out + row);
  });
}

template <class T>
constexpr NormalizationLoops<T> kLoops = {
    .layer_norm = layer_norm_rows<T>,
    .layer_norm_backward = layer_norm_rows_backward<T>,
    .add_squares = add_squares<T>,
    .add_products = add_products<T>,
    .rescale = rescale<T>,
    .add_scaled = add_scaled<T>,
};

}  // namespace

const std::tuple<NormalizationLoops<float>, NormalizationLoops<double>>* all_normalization_loops() {
  static constexpr std::tuple kBoth = {kLoops<float>, kLoops<double>};
  return &kBoth;
}

}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapeflow::kernels {

HWY_EXPORT(all_normalization_loops);

template <class T>
const NormalizationLoops<T>& normalization_loops() {
  return std::get<NormalizationLoops<T>>(*HWY_DYNAMIC_DISPATCH(all_normalization_loops)());
}

template const NormalizationLoops<float>& normalization_loops();
template const NormalizationLoops<double>& normalization_loops();

}  // namespace tapeflow::kernels
#endif
