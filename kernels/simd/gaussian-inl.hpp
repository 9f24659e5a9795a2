// The error function and GELU of float32 vectors, from the tail of the normal distribution.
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
#include "kernels/simd/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE::math {

inline constexpr double kRootTwoPi = std::numbers::sqrt2 / std::numbers::inv_sqrtpi;

/// The chance that a normal variable exceeds `a` is `bell(1) / divisor`, where `bell(1)` is e^(-a^2 / 2).
/// Both are kept larger by kHeadroomFactor, so that only their quotient can underflow.
template <class V>
struct NormalTail {
  V a;
  V scale;
  V exp_r_minus_one;
  V divisor;

  HWY_INLINE V bell(V factor) const {
    const V scaled = hn::Mul(factor, scale);
    return hn::MulAdd(scaled, exp_r_minus_one, scaled);
  }
};

template <class V>
HWY_INLINE NormalTail<V> normal_tail(V x) {
  static_assert(kIsFloat32<V>);
  const V a = at_most(hn::Abs(x), splat<V>(14.986));  // Where -a^2 / 2 is kLowestExponential.

  // The exponent -a^2 / 2 is never rounded by itself, which would cost up to 60 ULP.
  const V half = hn::Mul(a, splat<V>(-0.5));
  const auto [n, scale] = nearest_power_of_two(hn::Mul(a, half), std::numbers::log2e, splat<V>(kHeadroom<V>));
  const V r = hn::NegMulAdd(n, ln2_low<V>(), hn::MulSub(a, half, hn::Mul(n, ln2_high<V>())));

  // The divisor is 2 + a (sqrt(2 pi) - shortfall), in which the errors of the fitted shortfall count for little.
  const V shortfall = hn::Div(polynomial(a, 0.9108577, 0.55850047, 0.15711927, 0.01926597),
                              polynomial(a, 1, 0.9131184, 0.39384893, 0.09057843, 0.009634217));
  const V scaled = hn::Mul(a, splat<V>(kHeadroomFactor<V>));
  const V divisor =
      hn::MulAdd(scaled, splat<V>(kRootTwoPi), hn::NegMulAdd(scaled, shortfall, splat<V>(2 * kHeadroomFactor<V>)));
  return {a, scale, hn::MulAdd(hn::Mul(r, r), exp_curvature(r), r), divisor};
}

template <class V>
HWY_INLINE V erf(V x) {
  const V magnitude = hn::Abs(x);
  const V series = polynomial(hn::Mul(x, x), 0.12837917, -0.3761263, 0.11283618, -0.026855126, 0.005190734,
                              -0.00080307614, 7.920368e-05);
  const NormalTail<V> tail = normal_tail(hn::Mul(at_most(magnitude, splat<V>(4)), splat<V>(std::numbers::sqrt2)));
  const V far = hn::Sub(splat<V>(1), hn::Div(tail.bell(splat<V>(2)), tail.divisor));
  const V near = hn::MulAdd(magnitude, series, magnitude);
  return hn::Or(hn::IfThenElse(hn::Lt(magnitude, splat<V>(1)), near, far), sign_bit_of(x));
}

template <class V>
HWY_INLINE V gelu(V x) {
  if (!HWY_NATIVE_FMA) return by_lane(x, scalar::gelu);
  const NormalTail<V> tail = normal_tail(x);
  return hn::Or(hn::Sub(at_least(x, splat<V>(0)), hn::Div(tail.bell(tail.a), tail.divisor)), sign_bit_of(x));
}

template <class V>
HWY_INLINE V gelu_slope(V x) {
  if (!HWY_NATIVE_FMA) return by_lane(x, [](double lane) { return scalar::gelu_grad(1, lane); });
  const NormalTail<V> tail = normal_tail(x);
  const V one = splat<V>(1);
  const V factor = hn::NegMulAdd(hn::Mul(tail.a, splat<V>(1 / (kRootTwoPi * kHeadroomFactor<V>))), tail.divisor, one);
  const V at_minus_a = hn::Div(tail.bell(factor), tail.divisor);
  return hn::IfThenElse(hn::Lt(x, splat<V>(0)), at_minus_a, hn::Sub(one, at_minus_a));
}

}  // namespace tapeflow::kernels::HWY_NAMESPACE::math
HWY_AFTER_NAMESPACE();

#endif
