#include "kernels/nn/update.hpp"

#include <algorithm>
#include <limits>
#include <stdexcept>
#include <type_traits>

#include "kernels/runtime/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/nn/update.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/for_each_vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

/// Applies the update rules to one vector of the variable and of each slot.
template <class T>
class Updater {
  using V = VectorOf<T>;
  using Slice = VectorSlice<T>;

 public:
  HWY_INLINE Updater(const UpdateSettings& settings, const UpdateTargets<T>& targets)
      : targets_(targets),
        rate_(splat(static_cast<T>(settings.rate))),
        momentum_(splat(static_cast<T>(settings.momentum))),
        one_minus_momentum_(splat(static_cast<T>(1 - settings.momentum))),
        one_minus_decay_(splat(static_cast<T>(1 - settings.decay))),
        epsilon_(splat(static_cast<T>(settings.epsilon))),
        weight_decay_(splat(static_cast<T>(settings.weight_decay))) {}

  template <UpdateRule kRule>
  HWY_INLINE void update(Slice at, V gradient) const {
    const V value = at.load(targets_.variable);
    at.store(next_value<kRule>(at, value, gradient), targets_.variable);
  }

 private:
  /// Updates the slots, which are numbered as UpdateRule lists them, and returns the variable's new value.
  template <UpdateRule kRule>
  HWY_INLINE V next_value(Slice at, V value, V gradient) const {
    if constexpr (kRule == UpdateRule::gradient_descent) {
      return hn::NegMulAdd(rate_, gradient, value);
    } else if constexpr (kRule == UpdateRule::momentum) {
      const V velocity = update_velocity(at, targets_.slots[0], gradient);
      return hn::NegMulAdd(rate_, velocity, value);
    } else if constexpr (kRule == UpdateRule::nesterov) {
      const V velocity = update_velocity(at, targets_.slots[0], gradient);
      return hn::NegMulAdd(rate_, hn::MulAdd(momentum_, velocity, gradient), value);
    } else if constexpr (kRule == UpdateRule::adagrad) {
      const V sum_of_squares = update_sum_of_squares(at, targets_.slots[0], gradient);
      return hn::NegMulAdd(rate_, hn::Div(gradient, hn::Sqrt(sum_of_squares)), value);
    } else if constexpr (kRule == UpdateRule::rmsprop) {
      const V mean_square = update_mean_square(at, targets_.slots[0], gradient);
      return hn::Sub(value, update_velocity(at, targets_.slots[1], rmsprop_change(gradient, mean_square)));
    } else if constexpr (kRule == UpdateRule::centered_rmsprop) {
      const V mean_square = update_mean_square(at, targets_.slots[0], gradient);
      const V mean = update_mean(at, targets_.slots[2], gradient, one_minus_decay_);
      // For a steady gradient, rounding can make the difference negative.
      const V difference = hn::NegMulAdd(mean, mean, mean_square);
      const V variance = hn::IfThenZeroElse(hn::Lt(difference, splat(T{0})), difference);
      return hn::Sub(value, update_velocity(at, targets_.slots[1], rmsprop_change(gradient, variance)));
    } else {
      static_assert(kRule == UpdateRule::adam);
      const V mean = update_mean(at, targets_.slots[0], gradient, one_minus_momentum_);
      const V mean_square = update_mean_square(at, targets_.slots[1], gradient);
      const V direction = hn::Div(mean, hn::Add(hn::Sqrt(mean_square), epsilon_));
      const V decayed_value = hn::NegMulAdd(weight_decay_, value, value);
      return hn::NegMulAdd(rate_, direction, decayed_value);
    }
  }

  HWY_INLINE V rmsprop_change(V gradient, V variance) const {
    return hn::Div(hn::Mul(rate_, gradient), hn::Sqrt(hn::Add(variance, epsilon_)));
  }

  // Each of these stores the new value of a slot, and returns it.

  HWY_INLINE V update_velocity(Slice at, T* slot, V increment) const {
    return store_flushed(at, slot, hn::MulAdd(momentum_, at.load(slot), increment));
  }

  HWY_INLINE V update_sum_of_squares(Slice at, T* slot, V gradient) const {
    return store_flushed(at, slot, hn::MulAdd(gradient, gradient, at.load(slot)));
  }

  HWY_INLINE V update_mean(Slice at, T* slot, V gradient, V weight) const {
    const V mean = at.load(slot);
    return store_flushed(at, slot, hn::MulAdd(weight, hn::Sub(gradient, mean), mean));
  }

  HWY_INLINE V update_mean_square(Slice at, T* slot, V gradient) const {
    const V mean_square = at.load(slot);
    const V difference = hn::MulSub(gradient, gradient, mean_square);
    return store_flushed(at, slot, hn::MulAdd(one_minus_decay_, difference, mean_square));
  }

  // Flushes denormals to zero. Where the gradient stays zero, a slot would otherwise decay to a denormal and stay
  // there, and many CPUs handle denormals in slow microcode.
  static HWY_INLINE V store_flushed(Slice at, T* slot, V value) {
    const auto is_denormal = hn::Lt(hn::Abs(value), splat(std::numeric_limits<T>::min()));
    const V flushed = hn::IfThenZeroElse(is_denormal, value);
    at.store(flushed, slot);
    return flushed;
  }

  UpdateTargets<T> targets_;
  V rate_;
  V momentum_;
  V one_minus_momentum_;
  V one_minus_decay_;
  V epsilon_;
  V weight_decay_;
};

/// Updates the elements [start, start + count) of the targets, by the first `count` elements of `gradient`.
template <UpdateRule kRule, class T>
HWY_FLATTEN void update_range(const UpdateSettings& settings, const UpdateTargets<T>& targets, const T* gradient,
                              int64_t start, int64_t count) {
  const Updater<T> updater(settings, targets);
  for_each_vector<T>(0, count, [&](VectorSlice<T> in_gradient) HWY_ATTR {
    const VectorSlice<T> in_targets = {.start = start + in_gradient.start, .count = in_gradient.count};
    updater.template update<kRule>(in_targets, in_gradient.load(gradient));
  });
}

template <class T>
using UpdateLoop = decltype(&update_range<UpdateRule::adam, T>);

template <class T>
UpdateLoop<T> select_loop(UpdateRule rule) {
  using enum UpdateRule;
  switch (rule) {
    case gradient_descent:
      return update_range<gradient_descent, T>;
    case momentum:
      return update_range<momentum, T>;
    case nesterov:
      return update_range<nesterov, T>;
    case adagrad:
      return update_range<adagrad, T>;
    case rmsprop:
      return update_range<rmsprop, T>;
    case centered_rmsprop:
      return update_range<centered_rmsprop, T>;
    case adam:
      return update_range<adam, T>;
  }
  throw std::invalid_argument("unknown update rule");
}

UpdateLoop<float> float_loop(UpdateRule rule) { return select_loop<float>(rule); }
UpdateLoop<double> double_loop(UpdateRule rule) { return select_loop<double>(rule); }

}  // namespace
}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapeflow::kernels {
namespace {

HWY_EXPORT(float_loop);
HWY_EXPORT(double_loop);

/// The `update_range` of a rule, for this CPU.
template <class T>
auto update_loop(UpdateRule rule) {
  if constexpr (std::is_same_v<T, float>) {
    return HWY_DYNAMIC_DISPATCH(float_loop)(rule);
  } else {
    static_assert(std::is_same_v<T, double>);
    return HWY_DYNAMIC_DISPATCH(double_loop)(rule);
  }
}

}  // namespace

template <class T>
void update_dense(const UpdateSettings& settings, const UpdateTargets<T>& targets, const T* gradient, int64_t count) {
  // The work is split by whole cache lines, so that no two threads write to the same one.
  constexpr int64_t kCacheLineBytes = 64;
  constexpr int64_t kLineElements = kCacheLineBytes / sizeof(T);
  const int64_t lines = (count + kLineElements - 1) / kLineElements;
  const int64_t element_cost = settings.rule == UpdateRule::gradient_descent ? 1 : 3;

  const auto loop = update_loop<T>(settings.rule);
  parallel_for(lines, kLineElements * element_cost, [&](int64_t first_line, int64_t end_line) {
    const int64_t start = first_line * kLineElements;
    const int64_t end = std::min(end_line * kLineElements, count);
    loop(settings, targets, gradient + start, start, end - start);
  });
}

template <class T, class Index>
void update_rows(const UpdateSettings& settings, const UpdateTargets<T>& targets, const T* gradient, const Index* rows,
                 int64_t count, int64_t row_size) {
  const auto loop = update_loop<T>(settings.rule);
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
