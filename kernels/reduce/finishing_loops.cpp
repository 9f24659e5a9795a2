#include "kernels/reduce/finishing_loops.hpp"

#include <tuple>

#include "kernels/reduce/norm.hpp"
#include "kernels/reduce/reduce.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduce/finishing_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/for_each_vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

template <class T>
HWY_FLATTEN bool finish_means(T* sums, const T* first_terms, int64_t count, T divisor) {
  const auto one = splat(T{1});
  const T doubtful_means = sum_over<T>(count, [&](VectorSlice<T> at) HWY_ATTR {
    const auto mean = hn::Div(at.load(sums), splat(divisor));
    at.store(mean, sums);

    // The opposite of is_doubtful_mean. The comparison is false for a mean that is infinite or NaN.
    const auto first = at.load(first_terms);
    const auto is_far = hn::Gt(hn::Abs(hn::Sub(mean, first)), hn::Mul(hn::Abs(mean), splat(kMeanTolerance<T>)));
    const auto is_trusted = hn::Or(is_far, hn::Eq(mean, first));
    return hn::IfThenZeroElse(is_trusted, one);
  });
  return doubtful_means > 0;
}

template <class T>
HWY_FLATTEN bool finish_roots(T* sums, int64_t count, T divisor) {
  const auto one = splat(T{1});
  const T inaccurate_roots = sum_over<T>(count, [&](VectorSlice<T> at) HWY_ATTR {
    const auto squared = hn::Div(at.load(sums), splat(divisor));
    at.store(hn::Sqrt(squared), sums);
    const auto is_accurate = hn::And(hn::Ge(squared, splat(kLeastAccurateSum<T>)), hn::IsFinite(squared));
    return hn::IfThenZeroElse(is_accurate, one);
  });
  return inaccurate_roots > 0;
}

template <class T>
constexpr FinishingLoops<T> kLoops = {.means = finish_means<T>, .roots = finish_roots<T>};

}  // namespace

const std::tuple<FinishingLoops<float>, FinishingLoops<double>>* all_finishing_loops() {
  static constexpr std::tuple kBoth = {kLoops<float>, kLoops<double>};
  return &kBoth;
}

}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapeflow::kernels {

HWY_EXPORT(all_finishing_loops);

template <class T>
const FinishingLoops<T>& finishing_loops() {
  return std::get<FinishingLoops<T>>(*HWY_DYNAMIC_DISPATCH(all_finishing_loops)());
}

template const FinishingLoops<float>& finishing_loops();
template const FinishingLoops<double>& finishing_loops();

}  // namespace tapeflow::kernels
#endif
