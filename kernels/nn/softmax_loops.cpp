#include "kernels/nn/softmax_loops.hpp"

#include <algorithm>
#include <limits>
#include <tuple>

#include "kernels/reduce/fold.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/nn/softmax_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/sweep-inl.hpp"
#include "kernels/simd/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

// Each pass covers all the rows before the next begins. So no row waits for its own sum, and the exponentials fill
// their vectors however short the rows are.
template <class T>
HWY_FLATTEN void softmax_rows(const T* logits, int64_t rows, int64_t columns, T* out, T* largest, T* log_totals) {
  fold_for<T>(Reducer::max).each_row(logits, rows, columns, largest);
  for (int64_t r = 0; r < rows; ++r) {
    const auto shift = splat(largest[r]);
    sweep<T>(r * columns, (r + 1) * columns,
             [&](Step<T> at) HWY_ATTR { at.store(hn::Sub(at.load(logits), shift), out); });
  }
  sweep<T>(0, rows * columns, [&](Step<T> at) HWY_ATTR { at.store(math::exp_nonpositive(at.load(out)), out); });
  T* const totals = log_totals;
  fold_for<T>(Reducer::sum).each_row(out, rows, columns, totals);
  for (int64_t r = 0; r < rows; ++r) {
    const auto factor = splat(1 / totals[r]);
    sweep<T>(r * columns, (r + 1) * columns,
             [&](Step<T> at) HWY_ATTR { at.store(hn::Mul(at.load(out), factor), out); });
  }
  sweep<T>(0, rows, [&](Step<T> at) HWY_ATTR { at.store(math::log(at.load(totals)), log_totals); });
}

template <class T>
HWY_FLATTEN void log_softmax_rows(const T* logits, int64_t rows, int64_t columns, const T* largest, const T* log_totals,
                                  T* out) {
  for (int64_t r = 0; r < rows; ++r) {
    const auto shift = splat(largest[r]), log_total = splat(log_totals[r]);
    sweep<T>(r * columns, (r + 1) * columns,
             [&](Step<T> at) HWY_ATTR { at.store(hn::Sub(hn::Sub(at.load(logits), shift), log_total), out); });
  }
}

template <class T>
HWY_FLATTEN void backward_rows(const T* probabilities, const T* upstream, int64_t rows, int64_t columns, T* out) {
  for (int64_t r = 0; r < rows; ++r, probabilities += columns, upstream += columns, out += columns) {
    const auto expected = splat(
        sum_over<T>(columns, [&](Step<T> at) HWY_ATTR { return hn::Mul(at.load(probabilities), at.load(upstream)); }));
    sweep<T>(0, columns, [&](Step<T> at) HWY_ATTR {
      at.store(hn::Mul(at.load(probabilities), hn::Sub(at.load(upstream), expected)), out);
    });
  }
}

template <class T>
HWY_FLATTEN T cross_entropy_row(const T* logits, const T* labels, int64_t columns, T largest, T log_total, T* softmax) {
  const auto mass = splat(sum_over<T>(columns, [&](Step<T> at) HWY_ATTR { return at.load(labels); }));
  return sum_over<T>(columns, [&](Step<T> at) HWY_ATTR {
    const auto label = at.load(labels);
    at.store(hn::MulSub(at.load(softmax), mass, label), softmax);
    const auto surprise = hn::Sub(splat(log_total), hn::Sub(at.load(logits), splat(largest)));
    return hn::IfThenZeroElse(hn::Eq(label, splat(T{0})), hn::Mul(label, surprise));
  });
}

// Every lane sees the keys before `shared`. From there to `seen`, each key is hidden from one more lane.
template <class T>
HWY_INLINE void weigh_lanes(const ScoreBlock& block, int64_t shared, int64_t seen, T scale, T* scores) {
  const hn::ScalableTag<T> d;
  const int64_t stride = block.stride;
  const auto zero = splat(T{0}), hidden = splat(-std::numeric_limits<T>::infinity());
  auto largest = hidden;
  for (int64_t key = 0; key < shared; ++key) largest = hn::Max(largest, hn::Load(d, scores + key * stride));
  for (int64_t key = shared; key < seen; ++key) {
    const auto score = hn::IfThenElse(hn::FirstN(d, key - shared + 1), hidden, hn::Load(d, scores + key * stride));
    hn::Store(score, d, scores + key * stride);
    largest = hn::Max(largest, score);
  }
  largest = hn::IfThenZeroElse(hn::Eq(largest, hidden), largest);

  auto total = zero;
  for (int64_t key = 0; key < seen; ++key) {
    const auto weight =
        math::exp_nonpositive(hn::Mul(hn::Sub(hn::Load(d, scores + key * stride), largest), splat(scale)));
    hn::Store(weight, d, scores + key * stride);
    total = hn::Add(total, weight);
  }
  const auto factor = hn::IfThenZeroElse(hn::Eq(total, zero), hn::Div(splat(T{1}), total));
  for (int64_t key = 0; key < seen; ++key) {
    hn::Store(hn::Mul(hn::Load(d, scores + key * stride), factor), d, scores + key * stride);
  }
  for (int64_t key = seen; key < block.keys; ++key) hn::Store(zero, d, scores + key * stride);
}

template <class T>
HWY_FLATTEN void weigh_columns(const ScoreBlock& block, T scale, T* scores) {
  constexpr int64_t kLanes = Step<T>::kLanes;
  for (int64_t column = 0; column < block.queries; column += kLanes) {
    const int64_t last = block.diagonal + column;
    weigh_lanes(block, std::min(block.keys, last + 1), std::min(block.keys, last + kLanes), scale, scores + column);
  }
}

template <class T>
void weigh_columns_backward(const ScoreBlock& block, T scale, const T* weights, T* slopes) {
  const hn::ScalableTag<T> d;
  const int64_t stride = block.stride, end = block.keys * stride;
  for (int64_t column = 0; column < block.queries; column += Step<T>::kLanes) {
    auto even = splat(T{0}), odd = even;  // Two sums, so that neither waits long for the other.
    int64_t i = column;
    for (; i + stride < end; i += 2 * stride) {
      even = hn::MulAdd(hn::Load(d, weights + i), hn::Load(d, slopes + i), even);
      odd = hn::MulAdd(hn::Load(d, weights + i + stride), hn::Load(d, slopes + i + stride), odd);
    }
    if (i < end) even = hn::MulAdd(hn::Load(d, weights + i), hn::Load(d, slopes + i), even);
    const auto expected = hn::Add(even, odd);
    for (i = column; i < end; i += stride) {
      const auto weight = hn::Mul(hn::Load(d, weights + i), splat(scale));
      hn::Store(hn::Mul(weight, hn::Sub(hn::Load(d, slopes + i), expected)), d, slopes + i);
    }
  }
}

template <class T>
constexpr SoftmaxLoops<T> kLoops = {softmax_rows<T>,      log_softmax_rows<T>, backward_rows<T>,
                                    cross_entropy_row<T>, weigh_columns<T>,    weigh_columns_backward<T>};

}  // namespace

const std::tuple<SoftmaxLoops<float>, SoftmaxLoops<double>>* all_softmax_loops() {
  static constexpr std::tuple kBoth = {kLoops<float>, kLoops<double>};
  return &kBoth;
}

}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapeflow::kernels {

HWY_EXPORT(all_softmax_loops);

template <class T>
const SoftmaxLoops<T>& softmax_loops() {
  return std::get<SoftmaxLoops<T>>(*HWY_DYNAMIC_DISPATCH(all_softmax_loops)());
}

template const SoftmaxLoops<float>& softmax_loops();
template const SoftmaxLoops<double>& softmax_loops();

}  // namespace tapeflow::kernels
#endif
