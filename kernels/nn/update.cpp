#include "kernels/nn/update.hpp"

#include <limits>
#include <type_traits>

#include "kernels/runtime/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/nn/update.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/partial-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

/// The rules, on one vector of each array.
template <class T>
class Updater {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;

 public:
  HWY_INLINE Updater(const UpdateSettings& settings, const UpdateTargets<T>& targets)
      : targets_(targets),
        rate_(spread(settings.rate)),
        momentum_(spread(settings.momentum)),
        mean_weight_(spread(1 - settings.momentum)),
        square_weight_(spread(1 - settings.decay)),
        epsilon_(spread(settings.epsilon)),
        shrink_(spread(settings.shrink)) {}

  /// Updates `count` elements, at most a vector's, from element `at` on.
  template <UpdateRule kRule>
  HWY_INLINE void update(const T* gradient, int64_t at, int64_t count) const {
    const Place place{at, count};
    const V g = load_first(D(), gradient, count);
    V value = place.load(targets_.variable);
    if constexpr (kRule == UpdateRule::gradient_descent) {
      value = hn::NegMulAdd(rate_, g, value);
    } else if constexpr (kRule == UpdateRule::momentum) {
      value = hn::NegMulAdd(rate_, accelerate(place, 0, g), value);
    } else if constexpr (kRule == UpdateRule::nesterov) {
      value = hn::NegMulAdd(rate_, hn::MulAdd(momentum_, accelerate(place, 0, g), g), value);
    } else if constexpr (kRule == UpdateRule::adagrad) {
      const V squares = keep(place, 0, hn::MulAdd(g, g, place.load(targets_.slots[0])));
      value = hn::NegMulAdd(rate_, hn::Div(g, hn::Sqrt(squares)), value);
    } else if constexpr (kRule == UpdateRule::adam) {
      const V mean = average(place, 0, g, mean_weight_);
      const V scale = hn::Add(hn::Sqrt(average_square(place, 1, g)), epsilon_);
      value = hn::NegMulAdd(rate_, hn::Div(mean, scale), hn::NegMulAdd(shrink_, value, value));
    } else {
      V variance = average_square(place, 0, g);
      if constexpr (kRule == UpdateRule::centered_rmsprop) {
        const V mean = average(place, 2, g, square_weight_);
        variance = hn::NegMulAdd(mean, mean, variance);
        variance =
            hn::IfThenZeroElse(hn::Lt(variance, hn::Zero(D())), variance);  // By rounding, for a steady gradient.
      }
      value = hn::Sub(value, accelerate(place, 1, hn::Div(hn::Mul(rate_, g), hn::Sqrt(hn::Add(variance, epsilon_)))));
    }
    place.store(value, targets_.variable);
  }

 private:
  struct Place {
    HWY_INLINE V load(const T* array) const { return load_first(D(), array + at, count); }
    HWY_INLINE void store(V values, T* array) const { store_first(values, D(), array + at, count); }

    int64_t at;
    int64_t count;
  };

  static HWY_INLINE V spread(double value) { return hn::Set(D(), static_cast<T>(value)); }

  // Where gradients stay zero a moment decays to a denormal and sticks there, which many CPUs handle in microcode.
  HWY_INLINE V keep(Place place, int slot, V moment) const {
    const V flushed = hn::IfThenZeroElse(hn::Lt(hn::Abs(moment), spread(std::numeric_limits<T>::min())), moment);
    place.store(flushed, targets_.slots[slot]);
    return flushed;
  }
  HWY_INLINE V accelerate(Place place, int slot, V push) const {
    return keep(place, slot, hn::MulAdd(momentum_, place.load(targets_.slots[slot]), push));
  }
  HWY_INLINE V average(Place place, int slot, V sample, V weight) const {
    const V mean = place.load(targets_.slots[slot]);
    return keep(place, slot, hn::MulAdd(weight, hn::Sub(sample, mean), mean));
  }
  HWY_INLINE V average_square(Place place, int slot, V sample) const {
    const V mean = place.load(targets_.slots[slot]);
    return keep(place, slot, hn::MulAdd(square_weight_, hn::MulSub(sample, sample, mean), mean));
  }

  UpdateTargets<T> targets_;
  V rate_, momentum_, mean_weight_, square_weight_, epsilon_, shrink_;
};

template <UpdateRule kRule, class T>
void update_by(const UpdateSettings& settings, const UpdateTargets<T>& targets, const T* gradient, int64_t start,
               int64_t count) {
  constexpr int64_t kLanes = kLanesOf<hn::ScalableTag<T>>;
  const Updater<T> updater(settings, targets);
  int64_t done = 0;
  for (; done + kLanes <= count; done += kLanes) updater.template update<kRule>(gradient + done, start + done, kLanes);
  if (done < count) updater.template update<kRule>(gradient + done, start + done, count - done);
}

template <class T>
void update_range(const UpdateSettings& settings, const UpdateTargets<T>& targets, const T* gradient, int64_t start,
                  int64_t count) {
  using enum UpdateRule;
  static constexpr decltype(&update_by<adam, T>) kInOrderOfRules[] = {
      update_by<gradient_descent, T>, update_by<momentum, T>,         update_by<nesterov, T>, update_by<adagrad, T>,
      update_by<rmsprop, T>,          update_by<centered_rmsprop, T>, update_by<adam, T>};
  kInOrderOfRules[static_cast<int>(settings.rule)](settings, targets, gradient, start, count);
}

auto float_loop() { return update_range<float>; }
auto double_loop() { return update_range<double>; }

}  // namespace
}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapeflow::kernels {
namespace {

HWY_EXPORT(float_loop);
HWY_EXPORT(double_loop);

/// The function that updates the elements [start, start + count) by the first `count` of a gradient.
template <class T>
auto update_loop() {
  if constexpr (std::is_same_v<T, float>) {
    return HWY_DYNAMIC_DISPATCH(float_loop)();
  } else {
    return HWY_DYNAMIC_DISPATCH(double_loop)();
  }
}

}  // namespace

template <class T>
void update_dense(const UpdateSettings& settings, const UpdateTargets<T>& targets, const T* gradient, int64_t count) {
  constexpr int64_t kBlock = 64 / sizeof(T);  // Threads share no cache line.
  const int64_t cost = settings.rule == UpdateRule::gradient_descent ? 1 : 3;
  const auto loop = update_loop<T>();
  parallel_for((count + kBlock - 1) / kBlock, kBlock * cost, [&](int64_t first_block, int64_t end_block) {
    const int64_t start = first_block * kBlock;
    loop(settings, targets, gradient + start, start, HWY_MIN(end_block * kBlock, count) - start);
  });
}

template <class T, class Index>
void update_rows(const UpdateSettings& settings, const UpdateTargets<T>& targets, const T* gradient, const Index* rows,
                 int64_t count, int64_t row_size) {
  const auto loop = update_loop<T>();
  for (int64_t i = 0; i < count; ++i) loop(settings, targets, gradient + i * row_size, rows[i] * row_size, row_size);
}

template void update_dense(const UpdateSettings&, const UpdateTargets<float>&, const float*, int64_t);
template void update_dense(const UpdateSettings&, const UpdateTargets<double>&, const double*, int64_t);
template void update_rows(const UpdateSettings&, const UpdateTargets<float>&, const float*, const int32_t*, int64_t,
                          int64_t);
template void update_rows(const UpdateSettings&, const UpdateTargets<float>&, const float*, const int64_t*, int64_t,
                          int64_t);
template void update_rows(const UpdateSettings&, const UpdateTargets<double>&, const double*, const int32_t*, int64_t,
                          int64_t);
template void update_rows(const UpdateSettings&, const UpdateTargets<double>&, const double*, const int64_t*, int64_t,
                          int64_t);

}  // namespace tapeflow::kernels
#endif
