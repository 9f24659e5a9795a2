#include "kernels/nn/softmax_loops.hpp"

#include <algorithm>
#include <limits>
#include <tuple>

#include "kernels/reduce/fold.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/nn/softmax_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/for_each_vector-inl.hpp"
#include "kernels/simd/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

// Each pass covers all the rows before the next pass begins. No row then stalls waiting for its own sum, and the
// exponentials run on whole vectors however short the rows are.
template <class T>
HWY_FLATTEN void softmax_rows(const T* logits, int64_t rows, int64_t columns, T* out, T* largest, T* log_totals) {
  fold_for<T>(Reducer::max).each_row(logits, rows, columns, largest);
  for (int64_t r = 0; r < rows; ++r) {
    const auto shift = splat(largest[r]);
    for_each_vector<T>(r * columns, (r + 1) * columns,
                       [&](VectorSlice<T> at) HWY_ATTR { at.store(hn::Sub(at.load(logits), shift), out); });
  }

  for_each_vector<T>(0, rows * columns,
                     [&](VectorSlice<T> at) HWY_ATTR { at.store(math::exp_nonpositive(at.load(out)), out); });

  T* const totals = log_totals;  // The last pass replaces the totals by their logarithms.
  fold_for<T>(Reducer::sum).each_row(out, rows, columns, totals);
  for (int64_t r = 0; r < rows; ++r) {
    const auto factor = splat(1 / totals[r]);
    for_each_vector<T>(r * columns, (r + 1) * columns,
                       [&](VectorSlice<T> at) HWY_ATTR { at.store(hn::Mul(at.load(out), factor), out); });
  }

  for_each_vector<T>(0, rows, [&](VectorSlice<T> at) HWY_ATTR { at.store(math::log(at.load(totals)), log_totals); });
}

template <class T>
HWY_FLATTEN void log_softmax_rows(const T* logits, int64_t rows, int64_t columns, const T* largest, const T* log_totals,
                                  T* out) {
  for (int64_t r = 0; r < rows; ++r) {
    const auto shift = splat(largest[r]);
    const auto log_total = splat(log_totals[r]);
    for_each_vector<T>(r * columns, (r + 1) * columns, [&](VectorSlice<T> at) HWY_ATTR {
      const auto shifted = hn::Sub(at.load(logits), shift);
      at.store(hn::Sub(shifted, log_total), out);
    });
  }
}

// The gradient of the logits is p * (upstream - sum(p * upstream)), where p is the softmax.
template <class T>
HWY_FLATTEN void backward_rows(const T* probabilities, const T* upstream, int64_t rows, int64_t columns, T* out) {
  for (int64_t r = 0; r < rows; ++r) {
    const auto weighted_upstream = [&](VectorSlice<T> at) HWY_ATTR {
      const auto probability = at.load(probabilities);
      return hn::Mul(probability, at.load(upstream));
    };
    const auto expected = splat(sum_over<T>(columns, weighted_upstream));
    for_each_vector<T>(0, columns, [&](VectorSlice<T> at) HWY_ATTR {
      at.store(hn::Mul(at.load(probabilities), hn::Sub(at.load(upstream), expected)), out);
    });

    probabilities += columns;
    upstream += columns;
    out += columns;
  }
}

// The gradient is softmax * sum(labels) - labels, which holds even if the labels do not sum to 1.
template <class T>
HWY_FLATTEN T cross_entropy_row(const T* logits, const T* labels, int64_t columns, T largest, T log_total, T* softmax) {
  const auto label_sum = splat(sum_over<T>(columns, [&](VectorSlice<T> at) HWY_ATTR { return at.load(labels); }));
  return sum_over<T>(columns, [&](VectorSlice<T> at) HWY_ATTR {
    const auto label = at.load(labels);
    at.store(hn::MulSub(at.load(softmax), label_sum, label), softmax);

    // A label of zero must add nothing even if its logit is minus infinity, where the product would be NaN.
    const auto minus_log_probability = hn::Sub(splat(log_total), hn::Sub(at.load(logits), splat(largest)));
    return hn::IfThenZeroElse(hn::Eq(label, splat(T{0})), hn::Mul(label, minus_log_probability));
  });
}

template <class T, bool kIsSameForAllQueries>
HWY_FLATTEN void add_bias(const ScoreBlock& block, T scale, const T* bias, int64_t key_stride, T* scores) {
  const hn::ScalableTag<T> d;
  const auto minus_infinity = splat(-std::numeric_limits<T>::infinity());
  const auto [keys, queries, stride, diagonal] = block;
  for (int64_t key = 0; key < keys; ++key) {
    for (int64_t column = 0; column < queries; column += VectorSlice<T>::kLanes) {
      const auto term = kIsSameForAllQueries ? splat(*bias) : hn::LoadU(d, bias + column);
      const auto sum = hn::Add(hn::Mul(hn::Load(d, scores + column), splat(scale)), term);
      hn::Store(hn::IfThenElse(hn::Eq(term, minus_infinity), minus_infinity, sum), d, scores + column);
    }
    bias += key_stride;
    scores += stride;
  }
}

// The attention weights of one vector of queries. All its lanes attend to the keys before `first_masked`, and none to
// the keys from `end_visible` on. In between, each key is masked in one more lane than the key before it.
template <class T>
HWY_INLINE void vector_of_weights(const ScoreBlock& block, int64_t first_masked, int64_t end_visible, T scale,
                                  T* scores) {
  const hn::ScalableTag<T> d;
  const int64_t stride = block.stride;
  const auto zero = splat(T{0});
  const auto minus_infinity = splat(-std::numeric_limits<T>::infinity());

  auto largest = minus_infinity;
  for (int64_t key = 0; key < first_masked; ++key) largest = hn::Max(largest, hn::Load(d, scores + key * stride));
  for (int64_t key = first_masked; key < end_visible; ++key) {
    const auto masked = hn::FirstN(d, key - first_masked + 1);
    const auto score = hn::IfThenElse(masked, minus_infinity, hn::Load(d, scores + key * stride));
    hn::Store(score, d, scores + key * stride);
    largest = hn::Max(largest, score);
  }
  // Where every score is minus infinity, subtracting the largest would give NaN.
  largest = hn::IfThenZeroElse(hn::Eq(largest, minus_infinity), largest);

  auto total = zero;
  for (int64_t key = 0; key < end_visible; ++key) {
    const auto shifted = hn::Sub(hn::Load(d, scores + key * stride), largest);
    const auto weight = math::exp_nonpositive(hn::Mul(shifted, splat(scale)));
    hn::Store(weight, d, scores + key * stride);
    total = hn::Add(total, weight);
  }

  const auto factor = hn::IfThenZeroElse(hn::Eq(total, zero), hn::Div(splat(T{1}), total));
  for (int64_t key = 0; key < end_visible; ++key) {
    hn::Store(hn::Mul(hn::Load(d, scores + key * stride), factor), d, scores + key * stride);
  }
  for (int64_t key = end_visible; key < block.keys; ++key) hn::Store(zero, d, scores + key * stride);
}

template <class T>
HWY_FLATTEN void attention_weights(const ScoreBlock& block, T scale, T* scores) {
  constexpr int64_t kLanes = VectorSlice<T>::kLanes;
  static_assert(ScoreBlock::kStrideMultiple % kLanes == 0, "a row of scores must hold a whole number of vectors");
  for (int64_t column = 0; column < block.queries; column += kLanes) {
    const int64_t last_key_of_first_lane = block.diagonal + column;
    const int64_t first_masked = std::min(block.keys, last_key_of_first_lane + 1);
    const int64_t end_visible = std::min(block.keys, last_key_of_first_lane + kLanes);
    vector_of_weights(block, first_masked, end_visible, scale, scores + column);
  }
}

// The formula of `backward_rows`, down the columns and times `scale`.
template <class T>
void attention_weights_backward(const ScoreBlock& block, T scale, const T* weights, T* gradients) {
  const hn::ScalableTag<T> d;
  const int64_t stride = block.stride;
  const int64_t end = block.keys * stride;
  for (int64_t column = 0; column < block.queries; column += VectorSlice<T>::kLanes) {
    // Two independent sums hide the latency of the multiply-add.
    auto even = splat(T{0});
    auto odd = even;
    int64_t i = column;
    for (; i + stride < end; i += 2 * stride) {
      even = hn::MulAdd(hn::Load(d, weights + i), hn::Load(d, gradients + i), even);
      odd = hn::MulAdd(hn::Load(d, weights + i + stride), hn::Load(d, gradients + i + stride), odd);
    }
    if (i < end) even = hn::MulAdd(hn::Load(d, weights + i), hn::Load(d, gradients + i), even);
    const auto expected = hn::Add(even, odd);

    for (i = column; i < end; i += stride) {
      const auto weight = hn::Mul(hn::Load(d, weights + i), splat(scale));
      hn::Store(hn::Mul(weight, hn::Sub(hn::Load(d, gradients + i), expected)), d, gradients + i);
    }
  }
}

template <class T>
constexpr SoftmaxLoops<T> kLoops = {
    .softmax = softmax_rows<T>,
    .log_softmax = log_softmax_rows<T>,
    .backward = backward_rows<T>,
    .cross_entropy = cross_entropy_row<T>,
    .add_bias_of_keys = add_bias<T, true>,
    .add_bias_of_pairs = add_bias<T, false>,
    .attention_weights = attention_weights<T>,
    .attention_weights_backward = attention_weights_backward<T>,
};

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
