// Conversions between the element types.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "kernels/elementwise/elementwise.hpp"

namespace tapeflow::kernels {
namespace {

template <class To, class From>
To convert(From x) {
  static_assert(std::is_arithmetic_v<To> && std::is_arithmetic_v<From>, "this type needs its own rules of conversion");
  // Converting NaN, or a floating value out of range, to an integer type is undefined in C++.
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    using Range = std::numeric_limits<To>;
    if (x >= static_cast<From>(Range::max())) return Range::max();
    if (x <= static_cast<From>(Range::min())) return Range::min();
    if (std::isnan(x)) return 0;
  }
  return static_cast<To>(x);
}

template <class To, class From>
void cast_loop(const LoopInput* inputs, void* out, int64_t out_stride, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const From* from = static_cast<const From*>(inputs->data) + row * inputs->row_stride;
    To* to = static_cast<To*>(out) + row * out_stride;
    if (inputs->repeated) {
      std::fill_n(to, columns, convert<To>(*from));
    } else {
#pragma omp simd
      for (int64_t column = 0; column < columns; ++column) to[column] = convert<To>(from[column]);
    }
  }
}

// Every type converts to every other, so no field of kCasts may be left null.
constexpr size_t kSourceTypes = 6;
static_assert(offsetof(Loops, cost) == kSourceTypes * sizeof(Loop), "kCasts needs a loop for each field of Loops");

// Booleans are read as uint8_t, because compilers do not vectorise loads of bool.
template <class To>
constexpr Loops kCasts = {.float32 = cast_loop<To, float>,
                          .float64 = cast_loop<To, double>,
                          .int32 = cast_loop<To, int32_t>,
                          .int64 = cast_loop<To, int64_t>,
                          .uint8 = cast_loop<To, uint8_t>,
                          .boolean = cast_loop<To, uint8_t>,
                          .cost = 2};

}  // namespace

const Loops& to_float32() { return kCasts<float>; }
const Loops& to_float64() { return kCasts<double>; }
const Loops& to_int32() { return kCasts<int32_t>; }
const Loops& to_int64() { return kCasts<int64_t>; }
const Loops& to_uint8() { return kCasts<uint8_t>; }
const Loops& to_boolean() { return kCasts<bool>; }

}  // namespace tapeflow::kernels
