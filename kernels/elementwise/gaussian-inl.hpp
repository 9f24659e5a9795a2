// The error function, ndtr and GELU of float32 vectors, from the tail of the normal distribution.
// Include after <hwy/foreach_target.h>.
#if defined(TAPEFLOW_KERNELS_GAUSSIAN_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEFLOW_KERNELS_GAUSSIAN_INL
#undef TAPEFLOW_KERNELS_GAUSSIAN_INL
#else
#define TAPEFLOW_KERNELS_GAUSSIAN_INL
#endif

#include <hwy/highway.h>

#include <numbers>

#include "kernels/elementwise/scalar_math.hpp"
#include "kernels/elementwise/special.hpp"
#include "kernels/simd/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE::math {

inline constexpr double kRootTwoPi = std::numbers::sqrt2 / std::numbers::inv_sqrtpi;

/// Q(a), the probability that a standard normal variable exceeds `a`, in the form e^(-a^2 / 2) / divisor.
/// The exponential and the divisor are both multiplied by kHeadroomFactor, so that only their quotient can underflow.
template <class V>
struct NormalTail {
  V a;
  V scale;            // The exponential is scale * e^r.
  V exp_r_minus_one;  // e^r - 1
  V divisor;

  /// factor * Q(a). The factor is applied before the division, which may underflow.
  HWY_INLINE V times(V factor) const {
    const V scaled = hn::Mul(factor, scale);
    return hn::Div(hn::MulAdd(scaled, exp_r_minus_one, scaled), divisor);
  }
};

/// The tail beyond a = |x|.
template <class V>
HWY_INLINE NormalTail<V> normal_tail(V x) {
  static_assert(kIsFloat32<V>);
  const V a = at_most(hn::Abs(x), splat<V>(14.986));  // At this limit, -a^2 / 2 is kLowestExponential.

  // The exponent -a^2 / 2 enters r through a fused multiply-add. Rounding it first would cost up to 60 ULP.
  const V minus_half_a = hn::Mul(a, splat<V>(-0.5));
  const auto [n, scale] = nearest_power_of_two(hn::Mul(a, minus_half_a), std::numbers::log2e, splat<V>(kHeadroom<V>));
  const V r = hn::NegMulAdd(n, ln2_low<V>(), hn::MulSub(a, minus_half_a, hn::Mul(n, ln2_high<V>())));

  // The divisor is 2 + a (sqrt(2 pi) - correction). Only the correction is fitted, so its error counts for little.
  const V correction = hn::Div(polynomial(a, 0.9108577, 0.55850047, 0.15711927, 0.01926597),
                               polynomial(a, 1, 0.9131184, 0.39384893, 0.09057843, 0.009634217));
  const V scaled_a = hn::Mul(a, splat<V>(kHeadroomFactor<V>));
  const V scaled_two = splat<V>(2 * kHeadroomFactor<V>);
  const V divisor = hn::MulAdd(scaled_a, splat<V>(kRootTwoPi), hn::NegMulAdd(scaled_a, correction, scaled_two));

  const V exp_r_minus_one = hn::MulAdd(hn::Mul(r, r), exp_higher_terms(r), r);
  return {.a = a, .scale = scale, .exp_r_minus_one = exp_r_minus_one, .divisor = divisor};
}

/// Uses a polynomial for |x| < 1, and erf |x| = 1 - 2 Q(sqrt(2) |x|) beyond.
template <class V>
HWY_INLINE V erf(V x) {
  const V magnitude = hn::Abs(x);
  const V series = polynomial(hn::Mul(x, x), 0.12837917, -0.3761263, 0.11283618, -0.026855126, 0.005190734,
                              -0.00080307614, 7.920368e-05);  // erf(x) / x - 1

  const V clamped = at_most(magnitude, splat<V>(4));  // From 4 on, erf rounds to 1.
  const NormalTail<V> tail = normal_tail(hn::Mul(clamped, splat<V>(std::numbers::sqrt2)));
  const V far_from_zero = hn::Sub(splat<V>(1), tail.times(splat<V>(2)));
  const V near_zero = hn::MulAdd(magnitude, series, magnitude);
  return hn::Or(hn::IfThenElse(hn::Lt(magnitude, splat<V>(1)), near_zero, far_from_zero), sign_bit_of(x));
}

template <class V>
HWY_INLINE V ndtr(V x) {
  if (!HWY_NATIVE_FMA) return by_lane(x, scalar::ndtr);
  const V one = splat<V>(1);
  const V tail = normal_tail(x).times(one);
  return hn::IfThenElse(hn::Lt(x, splat<V>(0)), tail, hn::Sub(one, tail));
}

/// Uses gelu(x) = max(x, 0) - |x| Q(|x|).
template <class V>
HWY_INLINE V gelu(V x) {
  if (!HWY_NATIVE_FMA) return by_lane(x, scalar::gelu);
  const NormalTail<V> tail = normal_tail(x);
  return hn::Or(hn::Sub(at_least(x, splat<V>(0)), tail.times(tail.a)), sign_bit_of(x));
}

/// The derivative of GELU. At -a it is Q(a) - a density(a), which is Q(a) (1 - a divisor / sqrt(2 pi)). At a it is one
/// minus that.
template <class V>
HWY_INLINE V gelu_derivative(V x) {
  if (!HWY_NATIVE_FMA) return by_lane(x, [](double lane) { return scalar::gelu_grad(1, lane); });
  const NormalTail<V> tail = normal_tail(x);
  const V one = splat<V>(1);
  const V scaled_a = hn::Mul(tail.a, splat<V>(1 / (kRootTwoPi * kHeadroomFactor<V>)));
  const V at_minus_a = tail.times(hn::NegMulAdd(scaled_a, tail.divisor, one));
  return hn::IfThenElse(hn::Lt(x, splat<V>(0)), at_minus_a, hn::Sub(one, at_minus_a));
}

}  // namespace tapeflow::kernels::HWY_NAMESPACE::math
HWY_AFTER_NAMESPACE();

#endif
