#include "kernels/reduce/sum_of_squares.hpp"

#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduce/sum_of_squares.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/for_each_vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

using DoubleTag = hn::ScalableTag<double>;

/// Adds the squares of a slice of `values` to the lanes of `sum`.
template <class T>
HWY_INLINE VectorOf<double> add_squares(VectorOf<double> sum, const T* values, VectorSlice<double> at) {
  const auto loaded = load_first(hn::Rebind<T, DoubleTag>(), values + at.start, at.count);
  if constexpr (std::is_same_v<T, double>) {
    return hn::MulAdd(loaded, loaded, sum);
  } else {
    const auto widened = hn::PromoteTo(DoubleTag(), loaded);
    return hn::MulAdd(widened, widened, sum);
  }
}

template <class T>
HWY_FLATTEN double total(const T* values, int64_t count) {
  constexpr int64_t kLanes = kLanesOf<DoubleTag>;

  // Two independent sums hide the latency of the multiply-add.
  auto even = hn::Zero(DoubleTag());
  auto odd = hn::Zero(DoubleTag());
  int64_t done = 0;
  for (; done + 2 * kLanes <= count; done += 2 * kLanes) {
    even = add_squares(even, values, {done, kLanes});
    odd = add_squares(odd, values, {done + kLanes, kLanes});
  }
  for_each_vector<double>(done, count, [&](VectorSlice<double> at) HWY_ATTR { even = add_squares(even, values, at); });
  return sum_of_lanes<double>(hn::Add(even, odd));
}

double float_total(const float* values, int64_t count) { return total(values, count); }
double double_total(const double* values, int64_t count) { return total(values, count); }

}  // namespace
}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapeflow::kernels {

HWY_EXPORT(float_total);
HWY_EXPORT(double_total);

double sum_of_squares(const float* values, int64_t count) { return HWY_DYNAMIC_DISPATCH(float_total)(values, count); }
double sum_of_squares(const double* values, int64_t count) { return HWY_DYNAMIC_DISPATCH(double_total)(values, count); }

}  // namespace tapeflow::kernels
#endif
