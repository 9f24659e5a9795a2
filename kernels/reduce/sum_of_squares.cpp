#include "kernels/reduce/sum_of_squares.hpp"

#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduce/sum_of_squares.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/partial-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

using Wide = hn::ScalableTag<double>;

template <class T>
HWY_INLINE hn::Vec<Wide> add_squares(hn::Vec<Wide> sum, const T* values, int64_t count) {
  const auto loaded = load_first(hn::Rebind<T, Wide>(), values, count);
  if constexpr (std::is_same_v<T, float>) {
    const auto wide = hn::PromoteTo(Wide(), loaded);
    return hn::MulAdd(wide, wide, sum);
  } else {
    return hn::MulAdd(loaded, loaded, sum);
  }
}

template <class T>
double total(const T* values, int64_t count) {
  constexpr int64_t kLanes = kLanesOf<Wide>;
  auto even = hn::Zero(Wide());
  auto odd = hn::Zero(Wide());
  int64_t done = 0;
  for (; done + 2 * kLanes <= count; done += 2 * kLanes) {
    even = add_squares(even, values + done, kLanes);
    odd = add_squares(odd, values + done + kLanes, kLanes);
  }
  for (; done < count; done += kLanes) even = add_squares(even, values + done, HWY_MIN(kLanes, count - done));
  return hn::GetLane(hn::SumOfLanes(Wide(), hn::Add(even, odd)));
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
