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

#include "kernels/simd/sweep-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

// For the rare row that may be constant, or whose sum or squares are out of range.
template <class T>
HWY_NOINLINE void find_statistics_with_care(const Normalization& block, const T* row, T& mean, T& inverse_deviation) {
  const Reduction whole_row = plan_reduction(std::array{block.columns}, 1);
  reduce(Reducer::mean, whole_row, row, &mean);
  const Scratch<T> centred(block.columns);
  for (int64_t j = 0; j < block.columns; ++j) centred[j] = row[j] - mean;
  T deviation = 0;
  norm({.reduction = whole_row, .average = true}, centred.data(), &deviation);
  inverse_deviation = static_cast<T>(1 / std::hypot(deviation, std::sqrt(block.epsilon)));
}

// Each pass covers the whole block before the next begins, so that no row waits for its own sum or square root.
template <class T>
struct RowStatistics {
  T mean[kNormBlockRows];
  T inverse_deviation[kNormBlockRows];

  HWY_INLINE RowStatistics(const Normalization& block, const T* x) {
    const auto count = splat(static_cast<T>(block.columns)), epsilon = splat(static_cast<T>(block.epsilon));
    fold_for<T>(Reducer::sum).each_row(x, block.rows, block.columns, mean);
    sweep<T>(0, block.rows, [&](Step<T> at) HWY_ATTR { at.store(hn::Div(at.load(mean), count), mean); });
    T squares[kNormBlockRows];
    for (int64_t r = 0; r < block.rows; ++r) {
      const T* row = x + r * block.columns;
      const auto centre = splat(mean[r]);
      squares[r] = sum_over<T>(block.columns, [&](Step<T> at) HWY_ATTR {
        const auto deviation = hn::Sub(at.load(row), centre);
        return hn::Mul(deviation, deviation);
      });
    }
    sweep<T>(0, block.rows, [&](Step<T> at) HWY_ATTR {
      at.store(hn::Div(splat(T{1}), hn::Sqrt(hn::Add(hn::Div(at.load(squares), count), epsilon))), inverse_deviation);
    });
    correct_doubtful_rows(block, x, squares);
  }

  HWY_INLINE void correct_doubtful_rows(const Normalization& block, const T* x, const T* squares) {
    const auto epsilon = static_cast<T>(block.epsilon);
    // In a constant row whose mean was rounded, the squares are those of that rounding error alone.
    const T rounding = kMeanTolerance<T> * kMeanTolerance<T> * static_cast<T>(block.columns);
    const auto may_be_constant = [&](int64_t r) { return squares[r] <= rounding * mean[r] * mean[r]; };
    const auto is_in_range = [&](int64_t r) { return is_accurate_sum_of_squares(squares[r] + epsilon); };
    T doubts = 0;
#pragma omp simd reduction(+ : doubts)
    for (int64_t r = 0; r < block.rows; ++r)
      doubts += (may_be_constant(r) ? T{1} : T{0}) + (is_in_range(r) ? T{0} : T{1});
    for (int64_t r = 0; r < block.rows && doubts > 0; ++r) {
      const T* row = x + r * block.columns;
      if ((may_be_constant(r) && mean[r] != *row) || !is_in_range(r)) {
        find_statistics_with_care(block, row, mean[r], inverse_deviation[r]);
      }
    }
  }
};

template <class T>
HWY_FLATTEN void layer_norm_rows(const Normalization& block, const T* x, const T* gain, const T* bias, T* out) {
  const RowStatistics<T> statistics(block, x);
  const int64_t columns = block.columns;
  for (int64_t r = 0; r < block.rows; ++r, x += columns, out += columns) {
    const auto mean = splat(statistics.mean[r]), scale = splat(statistics.inverse_deviation[r]);
    sweep<T>(0, columns, [&](Step<T> at) HWY_ATTR {
      at.store(hn::MulAdd(hn::Mul(hn::Sub(at.load(x), mean), scale), at.load(gain), at.load(bias)), out);
    });
  }
}

// With n the normalised row and g = upstream * gain, the gradient of x is (g - mean(g) - n * mean(g * n)) / deviation.
template <class T>
HWY_FLATTEN void layer_norm_rows_backward(const Normalization& block, const T* all_x, const T* gain,
                                          const T* all_upstream, const NormGradients<T>& out) {
  const RowStatistics<T> statistics(block, all_x);
  const int64_t columns = block.columns;
  const T share = 1 / static_cast<T>(columns);
  T *const gain_sums = out.gain, *const bias_sums = out.bias;
  T mean_g[kNormBlockRows], mean_gn[kNormBlockRows];
  for (int64_t r = 0; r < block.rows; ++r) {
    const T *x = all_x + r * columns, *upstream = all_upstream + r * columns;
    const auto mean = splat(statistics.mean[r]), scale = splat(statistics.inverse_deviation[r]);
    auto sum_g = splat(T{0}), sum_gn = sum_g;
    sweep<T>(0, columns, [&](Step<T> at) HWY_ATTR {
      const auto slope = at.load(upstream), factor = at.load(gain);
      const auto product = at.clip(hn::Mul(slope, hn::Mul(hn::Sub(at.load(x), mean), scale)));
      sum_g = hn::MulAdd(slope, factor, sum_g);
      sum_gn = hn::MulAdd(product, factor, sum_gn);
      at.store(hn::Add(at.load(gain_sums), product), gain_sums);
      at.store(hn::Add(at.load(bias_sums), slope), bias_sums);
    });
    mean_g[r] = sum_of_lanes<T>(sum_g) * share;
    mean_gn[r] = sum_of_lanes<T>(sum_gn) * share;
  }
  for (int64_t r = 0; r < block.rows; ++r) {
    const T *x = all_x + r * columns, *upstream = all_upstream + r * columns;
    T* result = out.x + r * columns;
    const auto mean = splat(statistics.mean[r]), scale = splat(statistics.inverse_deviation[r]);
    const auto level = splat(mean_g[r]), tilt = hn::Mul(splat(mean_gn[r]), scale);
    sweep<T>(0, columns, [&](Step<T> at) HWY_ATTR {
      const auto centred = hn::MulSub(at.load(upstream), at.load(gain), level);
      at.store(hn::Mul(hn::NegMulAdd(hn::Sub(at.load(x), mean), tilt, centred), scale), result);
    });
  }
}

// Calls `body(start of the row, step)` over `count` elements in rows of `width`.
template <class T, class Body>
HWY_INLINE void sweep_rows(int64_t count, int64_t width, const Body& body) {
  for (int64_t row = 0; row < count; row += width) {
    sweep<T>(0, std::min(width, count - row), [&](Step<T> at) HWY_ATTR { body(row, at); });
  }
}

template <class T>
HWY_FLATTEN void add_squares(int64_t count, int64_t width, const T* x, const T* mean, T* squares) {
  sweep_rows<T>(count, width, [&](int64_t row, Step<T> at) HWY_ATTR {
    const auto deviation = hn::Sub(at.load(x + row), at.load(mean));
    at.store(hn::MulAdd(deviation, deviation, at.load(squares)), squares);
  });
}

template <class T>
HWY_FLATTEN void add_products(int64_t count, int64_t width, const T* x, const T* mean, const T* upstream, T* sums,
                              T* products) {
  sweep_rows<T>(count, width, [&](int64_t row, Step<T> at) HWY_ATTR {
    const auto slope = at.load(upstream + row);
    at.store(hn::Add(slope, at.load(sums)), sums);
    at.store(hn::MulAdd(slope, hn::Sub(at.load(x + row), at.load(mean)), at.load(products)), products);
  });
}

template <class T>
HWY_FLATTEN void rescale(int64_t count, int64_t width, const T* x, const T* mean, const T* slope, const T* offset,
                         T* out) {
  sweep_rows<T>(count, width, [&](int64_t row, Step<T> at) HWY_ATTR {
    at.store(hn::MulAdd(hn::Sub(at.load(x + row), at.load(mean)), at.load(slope), at.load(offset)), out + row);
  });
}

template <class T>
HWY_FLATTEN void add_scaled(int64_t count, int64_t width, const T* terms, const T* factor, T* out) {
  sweep_rows<T>(count, width, [&](int64_t row, Step<T> at) HWY_ATTR {
    at.store(hn::MulAdd(at.load(terms + row), at.load(factor), at.load(out + row)), out + row);
  });
}

template <class T>
constexpr NormalizationLoops<T> kLoops = {
    layer_norm_rows<T>, layer_norm_rows_backward<T>, add_squares<T>, add_products<T>, rescale<T>, add_scaled<T>};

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
