// Elementary functions of float32 and float64 vectors, within 4 ULP over their whole domains.
// A lane's result never depends on the other lanes. Include after <hwy/foreach_target.h>.
//
// Each polynomial is a minimax fit of the function named beside it. Coefficients are listed lowest power first.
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
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE::math {

namespace hn = hwy::HWY_NAMESPACE;

template <class Lane>
constexpr bool is_float32() {
  static_assert(std::is_same_v<Lane, float> || std::is_same_v<Lane, double>,
                "the constants of the vector functions are fitted for float and double only");
  return std::is_same_v<Lane, float>;
}

/// False means float64: a vector of any other type does not compile.
template <class V>
inline constexpr bool kIsFloat32 = is_float32<hn::TFromV<V>>();

template <class V>
using Limits = std::numeric_limits<hn::TFromV<V>>;

template <class V>
inline constexpr int kMantissaBits = Limits<V>::digits - 1;

template <class V>
inline constexpr int kExponentBias = Limits<V>::max_exponent - 1;

/// Adding this constant to a number rounds it to the nearest integer, and leaves that integer in the low bits of the
/// sum's mantissa.
template <class V>
inline constexpr double kRounder = 1.5 * static_cast<double>(uint64_t{1} << kMantissaBits<V>);

/// A vector with `value` in every lane.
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

/// Evaluates a polynomial by Horner's rule.
template <class V, class... Rest>
HWY_INLINE V polynomial(V x, double constant, double linear, Rest... rest) {
  return hn::MulAdd(polynomial(x, linear, rest...), x, splat<V>(constant));
}

// The min and max instructions of x86 return their second operand when either is NaN. Other targets promise nothing.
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

/// Applies `function` to each lane in turn, in float64. It is the fallback for cases too rare to deserve vector code.
template <class V>
HWY_NOINLINE V by_lane(V x, double (*function)(double)) {
  const hn::DFromV<V> d;
  hn::TFromV<V> lanes[hn::MaxLanes(hn::DFromV<V>())];
  hn::StoreU(x, d, lanes);
  for (auto& lane : lanes) lane = static_cast<hn::TFromV<V>>(function(lane));
  return hn::LoadU(d, lanes);
}

// The exponentials use range reduction: x = n ln 2 + r, with an integer n and |r| <= ln(2) / 2, so e^x = 2^n e^r.
// A polynomial gives e^r, and 2^n is built by writing n into the exponent field of a number.

// ln 2 is split into two parts. The high part has so few bits that its product with any n is exact.
template <class V>
HWY_INLINE V ln2_high() {
  return splat<V>(0x1.62e4p-1, 0x1.62e42fefa2p-1);
}

template <class V>
HWY_INLINE V ln2_low() {
  return splat<V>(1.4286068203094173e-06, 7.371002565167799e-13);
}

// The exponent field cannot hold a denormal 2^n. Where the result may be denormal, the code therefore builds
// 2^(n + kHeadroom), and its last operation divides by kHeadroomFactor = 2^kHeadroom, with a single rounding.
template <class V>
inline constexpr int kHeadroom = kIsFloat32<V> ? 35 : 70;

template <class V>
inline constexpr double kHeadroomFactor = kIsFloat32<V> ? 0x1p35 : 0x1p70;

// Arguments are clamped from below to this value, at which the exponent field is 0 and so the power of two is exactly
// zero. Very negative arguments, such as masked logits, then avoid the slow path that many CPUs have for underflow.
template <class V>
inline constexpr double kLowestExponential = -(kExponentBias<V> + kHeadroom<V>)*std::numbers::ln2;

// Beyond this argument, e^-x is negligible beside 1 even in float64, so a sigmoid is exactly 1.
inline constexpr double kSigmoidSaturation = 40;

/// A tighter bound than kSigmoidSaturation on where e^-x vanishes beside 1, for the precision of `V`.
template <class V>
inline constexpr double kExpNegligibleBeyond = kIsFloat32<V> ? 18 : 38;

template <class V>
struct PowerOfTwo {
  V n;
  V scale;  // 2^(n + shift)
};

/// The integer n nearest to `x * factor`, and 2^(n + shift).
template <class V>
HWY_INLINE PowerOfTwo<V> nearest_power_of_two(V x, double factor, V shift) {
  const V rounder = hn::Add(splat<V>(kRounder<V> + kExponentBias<V>), shift);
  const V rounded = hn::MulAdd(x, splat<V>(factor), rounder);
  return {.n = hn::Sub(rounded, rounder), .scale = from_bits<V>(hn::ShiftLeft<kMantissaBits<V>>(bits_of(rounded)))};
}

template <class V>
struct ReducedArgument {
  V r;
  V scale;  // 2^(n + shift)
};

template <class V>
HWY_INLINE ReducedArgument<V> reduce_by_ln2(V x, V shift) {
  const auto [n, scale] = nearest_power_of_two(x, std::numbers::log2e, shift);
  return {.r = hn::NegMulAdd(n, ln2_low<V>(), hn::NegMulAdd(n, ln2_high<V>(), x)), .scale = scale};
}

/// (e^r - 1 - r) / r^2 for a reduced argument.
template <class V>
HWY_INLINE V exp_higher_terms(V r) {
  if constexpr (kIsFloat32<V>) {
    return polynomial(r, 0.49999994, 0.16666521, 0.04166827, 0.008368677, 0.0013820411);
  } else {
    // By Estrin's scheme, whose multiplications need not all wait for each other.
    const V r2 = hn::Mul(r, r);
    const V r4 = hn::Mul(r2, r2);
    const V low = hn::MulAdd(polynomial(r, 0.04166666666652829, 0.008333333333475279), r2,
                             polynomial(r, 0.5000000000000011, 0.16666666666666455));
    const V middle = hn::MulAdd(polynomial(r, 2.4801492929413645e-05, 2.7557563989951785e-06), r2,
                                polynomial(r, 0.0013888888943897392, 0.00019841269538080963));
    const V high = polynomial(r, 2.7630289888161506e-07, 2.5005905174976475e-08);
    return hn::MulAdd(hn::MulAdd(high, r4, middle), r4, low);
  }
}

/// e^x, computed as e^r 2^(n + shift) times `undo_shift`, which must be 2^-shift.
template <class V>
HWY_INLINE V shifted_exp(V x, V shift, V undo_shift) {
  const V one = splat<V>(1);
  const auto [r, scale] = reduce_by_ln2(at_least(x, splat<V>(kLowestExponential<V>)), shift);
  const V scaled_exp_r = hn::MulAdd(hn::MulAdd(exp_higher_terms(r), r, one), hn::Mul(r, scale), scale);
  return hn::Mul(scaled_exp_r, undo_shift);
}

/// e^x for x <= 0 or NaN, as in a softmax. It gives the same results as `exp` for less work.
template <class V>
HWY_INLINE V exp_nonpositive(V x) {
  return shifted_exp(x, splat<V>(kHeadroom<V>), splat<V>(1 / kHeadroomFactor<V>));
}

template <class V>
HWY_INLINE V exp(V x) {
  // For the largest finite results 2^n alone would overflow, so positive arguments build 2^(n - 1).
  const auto positive = hn::Gt(x, splat<V>(0));
  const V shift = hn::IfThenElse(positive, splat<V>(-1), splat<V>(kHeadroom<V>));
  const V undo_shift = hn::IfThenElse(positive, splat<V>(2), splat<V>(1 / kHeadroomFactor<V>));
  const V first_to_overflow = splat<V>(89, 710);
  return shifted_exp(at_most(x, first_to_overflow), shift, undo_shift);
}

/// A quotient whose division is left to the caller.
template <class V>
struct Ratio {
  V numerator;
  V denominator;
};

/// e^r for a reduced argument. The ratio takes half as many terms as a polynomial, which suits functions that must
/// divide anyway.
template <class V>
HWY_INLINE Ratio<V> exp_ratio(V r) {
  const V z = hn::Mul(r, r);
  // The even part is r coth(r / 2).
  const V even = kIsFloat32<V> ? polynomial(z, 2, 0.16666625, -0.0027667216)
                               : polynomial(z, 2, 0.16666666666666602, -0.0027777777777013408, 6.613756320832073e-05,
                                            -1.653390152813462e-06, 4.138110731178969e-08);
  return {hn::Add(even, r), hn::Sub(even, r)};
}

/// (e^x - 1) / 2 for |x| <= kSigmoidSaturation, without cancellation near zero.
template <class V>
HWY_INLINE Ratio<V> half_expm1_ratio(V x) {
  const auto [r, half_scale] = reduce_by_ln2(x, splat<V>(-1));
  const auto [numerator, denominator] = exp_ratio(r);
  return {hn::MulAdd(hn::Sub(half_scale, splat<V>(0.5)), numerator, r), denominator};
}

/// e^x - 1 for x <= 0 or NaN.
template <class V>
HWY_INLINE V expm1_nonpositive(V x) {
  const auto [numerator, denominator] = half_expm1_ratio(at_least(x, splat<V>(-kSigmoidSaturation)));
  const V result = hn::Or(hn::Div(hn::Add(numerator, numerator), denominator), sign_bit_of(x));
  const auto saturated = hn::Lt(x, splat<V>(-kExpNegligibleBeyond<V>));
  return hn::IfThenElse(saturated, splat<V>(-1), at_least(result, splat<V>(-1)));
}

/// Uses tanh |x| = h / (h + 1), where h = (e^(2 |x|) - 1) / 2.
template <class V>
HWY_INLINE V tanh(V x) {
  const V magnitude = at_most(hn::Abs(x), splat<V>(kSigmoidSaturation / 2));
  const auto [numerator, denominator] = half_expm1_ratio(hn::Add(magnitude, magnitude));
  return hn::Or(hn::Div(numerator, hn::Add(numerator, denominator)), sign_bit_of(x));
}

/// Limits `x` to the range outside which a sigmoid is exactly 0 or 1.
template <class V>
HWY_INLINE V clamp_to_sigmoid_range(V x) {
  return at_most(at_least(x, splat<V>(kLowestExponential<V>)), splat<V>(kSigmoidSaturation));
}

/// e^x, the odds of sigmoid(x). With `total` the sum of its two parts, the sigmoid is `numerator / total`, and one
/// minus the sigmoid is `denominator / total`.
template <class V>
HWY_INLINE Ratio<V> sigmoid_odds(V x) {
  const auto [r, scale] = reduce_by_ln2(clamp_to_sigmoid_range(x), splat<V>(kHeadroom<V>));
  const auto [numerator, denominator] = exp_ratio(r);
  return {hn::Mul(numerator, scale), hn::Mul(denominator, splat<V>(kHeadroomFactor<V>))};
}

template <class V>
HWY_INLINE V sigmoid(V x) {
  const auto [numerator, denominator] = sigmoid_odds(x);
  return hn::Div(numerator, hn::Add(numerator, denominator));
}

/// ln(x / 2^shift), for an x that is positive, finite and not denormal.
template <class V>
HWY_INLINE V log_of_normal(V x, V shift) {
  // Write x = 2^n (1 + f), with 1 + f between sqrt(2) / 2 and sqrt(2). The offset added to the bits of x makes its
  // exponent field step up at sqrt(2) instead of at 2.
  const auto half_root_two = bits_of(splat<V>(std::numbers::sqrt2 / 2));
  const auto offset_bits = hn::Add(bits_of(x), hn::Sub(bits_of(splat<V>(1)), half_root_two));
  const auto sign_and_exponent_mask = bits_of(splat<V>(-Limits<V>::infinity()));
  const auto mantissa = hn::AndNot(sign_and_exponent_mask, offset_bits);
  const V f = hn::Sub(from_bits<V>(hn::Add(mantissa, half_root_two)), splat<V>(1));

  // Placing the exponent field in the low bits of kRounder converts it to a floating-point number.
  const auto exponent_field = hn::ShiftRight<kMantissaBits<V>>(offset_bits);
  const V biased_n = from_bits<V>(hn::Or(exponent_field, bits_of(splat<V>(kRounder<V>))));
  const V n = hn::Sub(biased_n, hn::Add(splat<V>(kRounder<V> + kExponentBias<V>), shift));

  // With s = f / (2 + f), ln(1 + f) = 2 atanh(s) = 2 s + s z series. As 2 s = f - s f, that is f - s (f - z series).
  const V s = hn::Div(f, hn::Add(f, splat<V>(2)));
  const V z = hn::Mul(s, s);
  // The series is (2 atanh(s) - 2 s) / s^3.
  const V series = kIsFloat32<V>
                       ? polynomial(z, 0.66666776, 0.3997758, 0.29870942)
                       : polynomial(z, 0.6666666666666734, 0.3999999999941633, 0.28571428742146954, 0.2222219858878742,
                                    0.1818356387700497, 0.15314054526576176, 0.14795973546774258);
  const V log_of_mantissa = hn::NegMulAdd(s, hn::NegMulAdd(z, series, f), f);
  return hn::MulAdd(n, splat<V>(std::numbers::ln2), log_of_mantissa);
}

/// The slow path of `log`, which also takes denormal, zero, negative, infinite and NaN lanes.
template <class V>
HWY_NOINLINE V log_of_any(V x) {
  const V zero = splat<V>(0);
  const V infinity = splat<V>(Limits<V>::infinity());

  // A denormal is multiplied by 2^64, which makes it normal.
  const auto denormal = hn::Lt(x, splat<V>(Limits<V>::min()));
  const V normal = hn::IfThenElse(denormal, hn::Mul(x, splat<V>(0x1p64)), x);
  V result = log_of_normal(normal, hn::IfThenElseZero(denormal, splat<V>(64)));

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

/// sin(x + quarter_turns * pi / 2), for x from 0 up to the limit that `fall_back_if_large` sets.
template <class V>
HWY_INLINE V shifted_sine(V x, int quarter_turns) {
  // Write x = n pi / 2 + r, with |r| <= pi / 4. To keep r accurate, pi / 2 is subtracted in three parts.
  const V rounder = splat<V>(kRounder<V> + quarter_turns);
  const V rounded = hn::MulAdd(x, splat<V>(2 / std::numbers::pi), rounder);
  const V n = hn::Sub(rounded, rounder);
  V r = hn::NegMulAdd(n, splat<V>(std::numbers::pi / 2), x);
  r = hn::NegMulAdd(n, splat<V>(-0x1.777a5cp-25, 0x1.1a62633145c07p-54), r);
  r = hn::NegMulAdd(n, splat<V>(-0x1.ee59dap-50, -0x1.f1976b8p-110), r);

  const V z = hn::Mul(r, r);
  // The series is (sin(r) - r) / r^3.
  const V series = kIsFloat32<V> ? polynomial(z, -0.16666655, 0.0083321845, -0.00019517206)
                                 : polynomial(z, -0.1666666666666663, 0.008333333333321815, -0.00019841269829316873,
                                              2.755731351736993e-06, -2.5050730125579543e-08, 1.5895136076559238e-10);
  const V sine = hn::MulAdd(hn::Mul(r, z), series, r);
  const V cosine = kIsFloat32<V>
                       ? polynomial(z, 1, -0.5, 0.041666646, -0.0013887305, 2.4431425e-05)
                       : polynomial(z, 1, -0.5, 0.04166666666666659, -0.0013888888888872195, 2.4801587288304775e-05,
                                    -2.7557314018721417e-07, 2.087567867110099e-09, -1.1357371236881136e-11);

  // The low bits of `rounded` hold n + quarter_turns. Bit 0 chooses the cosine, and bit 1 flips the sign.
  constexpr int kSignBit = 8 * sizeof(hn::TFromV<V>) - 1;
  const auto quadrant = bits_of(rounded);
  const auto bit_zero = hn::Set(hn::RebindToUnsigned<hn::DFromV<V>>(), 1);
  const auto odd = hn::RebindMask(hn::DFromV<V>(), hn::TestBit(quadrant, bit_zero));
  const V sign = sign_bit_of(from_bits<V>(hn::ShiftLeft<kSignBit - 1>(quadrant)));
  return hn::Xor(hn::IfThenElse(odd, cosine, sine), sign);
}

/// Gives `result`, but `exact(x)` in the lanes where x is too large for the range reduction of `shifted_sine`. That
/// reduction relies on a fused multiply-add, so a target without one uses `exact` for every lane.
template <class V>
HWY_INLINE V fall_back_if_large(V x, V result, double (*exact)(double)) {
  if (!HWY_NATIVE_FMA) return by_lane(x, exact);
  const auto too_large = hn::Gt(hn::Abs(x), splat<V>(0x1p16, 0x1p30));
  if (HWY_LIKELY(hn::AllFalse(hn::DFromV<V>(), too_large))) return result;
  return hn::IfThenElse(too_large, by_lane(x, exact), result);
}

template <class V>
HWY_INLINE V sin(V x) {
  const V of_magnitude = shifted_sine(hn::Abs(x), /*quarter_turns=*/0);
  return fall_back_if_large(x, hn::Xor(of_magnitude, sign_bit_of(x)), std::sin);
}

template <class V>
HWY_INLINE V cos(V x) {
  return fall_back_if_large(x, shifted_sine(hn::Abs(x), /*quarter_turns=*/1), std::cos);
}

}  // namespace tapeflow::kernels::HWY_NAMESPACE::math
HWY_AFTER_NAMESPACE();

#endif
