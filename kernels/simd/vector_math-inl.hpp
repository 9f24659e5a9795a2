// Elementary functions of float32 and float64 vectors, within 4 ULP over their whole domains.
// A lane's result never depends on the other lanes. Include after <hwy/foreach_target.h>.
//
// The polynomials are minimax fits of the function named beside them, lowest power first.
#if defined(TAPEFLOW_KERNELS_VECTOR_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEFLOW_KERNELS_VECTOR_MATH_INL
#undef TAPEFLOW_KERNELS_VECTOR_MATH_INL
#else
#define TAPEFLOW_KERNELS_VECTOR_MATH_INL
#endif

#include <hwy/highway.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE::math {

namespace hn = hwy::HWY_NAMESPACE;

template <class V>
inline constexpr bool kIsFloat32 = sizeof(hn::TFromV<V>) == 4;

template <class V>
using Limits = std::numeric_limits<hn::TFromV<V>>;

template <class V>
inline constexpr int kMantissaBits = Limits<V>::digits - 1;

template <class V>
inline constexpr int kExponentBias = Limits<V>::max_exponent - 1;

/// Adding this rounds a number to an integer, which is then in the low bits of the sum.
template <class V>
inline constexpr double kRounder = 1.5 * static_cast<double>(uint64_t{1} << kMantissaBits<V>);

template <class V>
HWY_INLINE V splat(double value) {
  return hn::Set(hn::DFromV<V>(), static_cast<hn::TFromV<V>>(value));
}

template <class V>
HWY_INLINE V splat(double for_float32, double for_float64) {
  return splat<V>(kIsFloat32<V> ? for_float32 : for_float64);
}

template <class V>
HWY_INLINE auto bits_of(V x) {
  return hn::BitCast(hn::RebindToUnsigned<hn::DFromV<V>>(), x);
}

template <class V, class Bits>
HWY_INLINE V from_bits(Bits bits) {
  return hn::BitCast(hn::DFromV<V>(), bits);
}

template <class V>
HWY_INLINE V sign_bit_of(V x) {
  return hn::And(x, hn::SignBit(hn::DFromV<V>()));
}

template <class V>
HWY_INLINE V polynomial(V /*x*/, double constant) {
  return splat<V>(constant);
}

template <class V, class... Rest>
HWY_INLINE V polynomial(V x, double constant, double linear, Rest... rest) {
  return hn::MulAdd(polynomial(x, linear, rest...), x, splat<V>(constant));
}

// The minimum and maximum of x86 return their second operand when either is NaN; other targets promise nothing.
inline constexpr bool kMinMaxKeepSecondNan = HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128;

/// The smaller of the two, or `x` if either is NaN.
template <class V>
HWY_INLINE V at_most(V x, V limit) {
  return kMinMaxKeepSecondNan ? hn::Min(limit, x) : hn::IfThenElse(hn::Gt(x, limit), limit, x);
}

/// The larger of the two, or `x` if either is NaN.
template <class V>
HWY_INLINE V at_least(V x, V limit) {
  return kMinMaxKeepSecondNan ? hn::Max(limit, x) : hn::IfThenElse(hn::Lt(x, limit), limit, x);
}

/// Applies `function` to each lane in turn, in float64: the way out for arguments too rare to deserve vector code.
template <class V>
HWY_NOINLINE V by_lane(V x, double (*function)(double)) {
  const hn::DFromV<V> d;
  hn::TFromV<V> lanes[hn::MaxLanes(hn::DFromV<V>())];
  hn::StoreU(x, d, lanes);
  for (auto& lane : lanes) lane = static_cast<hn::TFromV<V>>(function(lane));
  return hn::LoadU(d, lanes);
}

// Exponentials write x as n ln 2 + r with an integer n and |r| <= ln(2) / 2, and put n in the exponent field of a
// number.

// ln 2 in two parts, the first so short that its product with any n is exact.
template <class V>
HWY_INLINE V ln2_high() {
  return splat<V>(0x1.62e4p-1, 0x1.62e42fefa2p-1);
}

template <class V>
HWY_INLINE V ln2_low() {
  return splat<V>(1.4286068203094173e-06, 7.371002565167799e-13);
}

// Where results may be denormal, 2^n is built this many binades too large and the last operation rounds it down.
template <class V>
inline constexpr int kHeadroom = kIsFloat32<V> ? 35 : 70;

template <class V>
inline constexpr double kHeadroomFactor = kIsFloat32<V> ? 0x1p35 : 0x1p70;

// Arguments are clamped to this, where the exponent field comes out as 0. The power of two is then a true zero, and
// saturated lanes, such as masked logits, never take the slow path that many processors have for underflow.
template <class V>
inline constexpr double kLowestExponential = -(kExponentBias<V> + kHeadroom<V>)*std::numbers::ln2;

template <class V>
struct PowerOfTwo {
  V n;
  V scale;  // 2^(n + shift)
};

/// The integer n nearest to `x * factor`, with the power of two that it stands for.
template <class V>
HWY_INLINE PowerOfTwo<V> nearest_power_of_two(V x, double factor, V shift) {
  const V rounder = hn::Add(splat<V>(kRounder<V> + kExponentBias<V>), shift);
  const V rounded = hn::MulAdd(x, splat<V>(factor), rounder);
  return {hn::Sub(rounded, rounder), from_bits<V>(hn::ShiftLeft<kMantissaBits<V>>(bits_of(rounded)))};
}

template <class V>
struct Reduced {
  V r;
  V scale;  // 2^(n + shift)
};

template <class V>
HWY_INLINE Reduced<V> reduce_by_ln2(V x, V shift) {
  const auto [n, scale] = nearest_power_of_two(x, std::numbers::log2e, shift);
  return {hn::NegMulAdd(n, ln2_low<V>(), hn::NegMulAdd(n, ln2_high<V>(), x)), scale};
}

/// (e^r - 1 - r) / r^2 for a reduced argument.
template <class V>
HWY_INLINE V exp_curvature(V r) {
  if constexpr (kIsFloat32<V>) {
    return polynomial(r, 0.49999994, 0.16666521, 0.04166827, 0.008368677, 0.0013820411);
  } else {
    return polynomial(r, 0.5000000000000011, 0.16666666666666455, 0.04166666666652829, 0.008333333333475279,
                      0.0013888888943897392, 0.00019841269538080963, 2.4801492929413645e-05, 2.7557563989951785e-06,
                      2.7630289888161506e-07, 2.5005905174976475e-08);
  }
}

template <class V>
HWY_INLINE V shifted_exp(V x, V shift, V undo_shift) {
  const V one = splat<V>(1);
  const auto [r, scale] = reduce_by_ln2(at_least(x, splat<V>(kLowestExponential<V>)), shift);
  const V exp_r = hn::MulAdd(hn::MulAdd(exp_curvature(r), r, one), r, one);
  return hn::Mul(hn::Mul(exp_r, scale), undo_shift);
}

/// e^x for x <= 0 or NaN, as in a softmax: the same results as `exp` for less work.
template <class V>
HWY_INLINE V exp_nonpositive(V x) {
  return shifted_exp(x, splat<V>(kHeadroom<V>), splat<V>(1 / kHeadroomFactor<V>));
}

template <class V>
HWY_INLINE V exp(V x) {
  // For the largest finite results 2^n itself is one binade too large.
  const auto positive = hn::Gt(x, splat<V>(0));
  return shifted_exp(at_most(x, splat<V>(89, 710)), hn::IfThenElse(positive, splat<V>(-1), splat<V>(kHeadroom<V>)),
                     hn::IfThenElse(positive, splat<V>(2), splat<V>(1 / kHeadroomFactor<V>)));
}

/// e^r as `above / below`. Functions that divide anyway get it for half the terms of a polynomial.
template <class V>
struct ExpRatio {
  V above;
  V below;
};

template <class V>
HWY_INLINE ExpRatio<V> exp_ratio(V r) {
  const V z = hn::Mul(r, r);
  const V even = kIsFloat32<V>  // r coth(r / 2)
                     ? polynomial(z, 2, 0.16666625, -0.0027667216)
                     : polynomial(z, 2, 0.16666666666666602, -0.0027777777777013408, 6.613756320832073e-05,
                                  -1.653390152813462e-06, 4.138110731178969e-08);
  return {hn::Add(even, r), hn::Sub(even, r)};
}

/// (e^x - 1) / 2 as a ratio that loses nothing near zero, for |x| <= 40.
template <class V>
HWY_INLINE ExpRatio<V> half_expm1_ratio(V x) {
  const auto [r, half_scale] = reduce_by_ln2(x, splat<V>(-1));
  const auto [above, below] = exp_ratio(r);
  return {hn::MulAdd(hn::Sub(half_scale, splat<V>(0.5)), above, r), below};
}

/// e^x - 1 for x <= 0 or NaN.
template <class V>
HWY_INLINE V expm1_nonpositive(V x) {
  const auto [above, below] = half_expm1_ratio(at_least(x, splat<V>(-40)));
  const V result = hn::Or(hn::Div(hn::Add(above, above), below), sign_bit_of(x));
  return hn::IfThenElse(hn::Lt(x, splat<V>(-18, -38)), splat<V>(-1), at_least(result, splat<V>(-1)));
}

template <class V>
HWY_INLINE V tanh(V x) {
  const V magnitude = at_most(hn::Abs(x), splat<V>(20));
  const auto [above, below] = half_expm1_ratio(hn::Add(magnitude, magnitude));
  return hn::Or(hn::Div(above, hn::Add(above, below)), sign_bit_of(x));
}

/// The sigmoid is `above / (above + below)`, and its complement `below / (above + below)`.
template <class V>
HWY_INLINE ExpRatio<V> sigmoid_odds(V x) {
  const V clamped = at_most(at_least(x, splat<V>(kLowestExponential<V>)), splat<V>(40));
  const auto [r, scale] = reduce_by_ln2(clamped, splat<V>(kHeadroom<V>));
  const auto [above, below] = exp_ratio(r);
  return {hn::Mul(above, scale), hn::Mul(below, splat<V>(kHeadroomFactor<V>))};
}

template <class V>
HWY_INLINE V sigmoid(V x) {
  const auto [above, below] = sigmoid_odds(x);
  return hn::Div(above, hn::Add(above, below));
}

/// ln(x / 2^binades) for a normal positive x.
template <class V>
HWY_INLINE V log_of_normal(V x, V binades) {
  // x = 2^n (1 + f), where the offset makes the exponent field roll over at the square root of 2.
  const auto lowest = bits_of(splat<V>(std::numbers::sqrt2 / 2));
  const auto offset = hn::Add(bits_of(x), hn::Sub(bits_of(splat<V>(1)), lowest));
  const auto mantissa = hn::AndNot(bits_of(splat<V>(-Limits<V>::infinity())), offset);
  const V f = hn::Sub(from_bits<V>(hn::Add(mantissa, lowest)), splat<V>(1));
  const V biased = from_bits<V>(hn::Or(hn::ShiftRight<kMantissaBits<V>>(offset), bits_of(splat<V>(kRounder<V>))));
  const V n = hn::Sub(biased, hn::Add(splat<V>(kRounder<V> + kExponentBias<V>), binades));

  // ln(1 + f) = 2 atanh(s) = f - s (f - z series), as 2 s = f - s f.
  const V s = hn::Div(f, hn::Add(f, splat<V>(2)));
  const V z = hn::Mul(s, s);
  const V series = kIsFloat32<V>
                       ? polynomial(z, 0.66666776, 0.3997758, 0.29870942)
                       : polynomial(z, 0.6666666666666734, 0.3999999999941633, 0.28571428742146954, 0.2222219858878742,
                                    0.1818356387700497, 0.15314054526576176, 0.14795973546774258);
  return hn::MulAdd(n, splat<V>(std::numbers::ln2), hn::NegMulAdd(s, hn::NegMulAdd(z, series, f), f));
}

template <class V>
HWY_NOINLINE V log_of_any(V x) {
  const V zero = splat<V>(0);
  const V infinity = splat<V>(Limits<V>::infinity());
  const auto tiny = hn::Lt(x, splat<V>(Limits<V>::min()));
  V result =
      log_of_normal(hn::IfThenElse(tiny, hn::Mul(x, splat<V>(0x1p64)), x), hn::IfThenElseZero(tiny, splat<V>(64)));
  result = hn::IfThenElse(hn::Lt(x, infinity), result, x);
  result = hn::IfThenElse(hn::Lt(x, zero), splat<V>(Limits<V>::quiet_NaN()), result);
  return hn::IfThenElse(hn::Eq(x, zero), hn::Neg(infinity), result);
}

template <class V>
HWY_INLINE V log(V x) {
  const auto normal = hn::And(hn::Ge(x, splat<V>(Limits<V>::min())), hn::Le(x, splat<V>(Limits<V>::max())));
  if (HWY_UNLIKELY(!hn::AllTrue(hn::DFromV<V>(), normal))) return log_of_any(x);
  return log_of_normal(x, splat<V>(0));
}

/// sin(x + quarter_turns * pi / 2) for x >= 0 of moderate size.
template <class V>
HWY_INLINE V turned_sine(V x, int quarter_turns) {
  constexpr int kSignBit = 8 * sizeof(hn::TFromV<V>) - 1;
  const V rounder = splat<V>(kRounder<V> + quarter_turns);
  const V rounded = hn::MulAdd(x, splat<V>(2 / std::numbers::pi), rounder);
  const V n = hn::Sub(rounded, rounder);
  V r = hn::NegMulAdd(n, splat<V>(std::numbers::pi / 2), x);
  r = hn::NegMulAdd(n, splat<V>(-0x1.777a5cp-25, 0x1.1a62633145c07p-54), r);
  r = hn::NegMulAdd(n, splat<V>(-0x1.ee59dap-50, -0x1.f1976b8p-110), r);

  const V z = hn::Mul(r, r);
  const V series = kIsFloat32<V>  // (sin(r) - r) / r^3
                       ? polynomial(z, -0.16666655, 0.0083321845, -0.00019517206)
                       : polynomial(z, -0.1666666666666663, 0.008333333333321815, -0.00019841269829316873,
                                    2.755731351736993e-06, -2.5050730125579543e-08, 1.5895136076559238e-10);
  const V sine = hn::MulAdd(hn::Mul(r, z), series, r);
  const V cosine = kIsFloat32<V>
                       ? polynomial(z, 1, -0.5, 0.041666646, -0.0013887305, 2.4431425e-05)
                       : polynomial(z, 1, -0.5, 0.04166666666666659, -0.0013888888888872195, 2.4801587288304775e-05,
                                    -2.7557314018721417e-07, 2.087567867110099e-09, -1.1357371236881136e-11);

  const auto quadrant = bits_of(rounded);
  const auto odd =
      hn::RebindMask(hn::DFromV<V>(), hn::TestBit(quadrant, hn::Set(hn::DFromV<decltype(bits_of(x))>(), 1)));
  const V sign = sign_bit_of(from_bits<V>(hn::ShiftLeft<kSignBit - 1>(quadrant)));
  return hn::Xor(hn::IfThenElse(odd, cosine, sine), sign);
}

/// `reduced`, except where x is too large for three parts of pi. Without a fused multiply-add, any x is.
template <class V>
HWY_INLINE V unless_too_large(V x, V reduced, double (*exact)(double)) {
  if (!HWY_NATIVE_FMA) return by_lane(x, exact);
  const auto too_large = hn::Gt(hn::Abs(x), splat<V>(0x1p16, 0x1p30));
  if (HWY_LIKELY(hn::AllFalse(hn::DFromV<V>(), too_large))) return reduced;
  return hn::IfThenElse(too_large, by_lane(x, exact), reduced);
}

template <class V>
HWY_INLINE V sin(V x) {
  return unless_too_large(x, hn::Xor(turned_sine(hn::Abs(x), 0), sign_bit_of(x)), std::sin);
}

template <class V>
HWY_INLINE V cos(V x) {
  return unless_too_large(x, turned_sine(hn::Abs(x), 1), std::cos);
}

}  // namespace tapeflow::kernels::HWY_NAMESPACE::math
HWY_AFTER_NAMESPACE();

#endif
