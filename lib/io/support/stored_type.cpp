#include "lib/io/support/stored_type.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "lib/core/errors/fail.hpp"

namespace tapeflow::io {
namespace {

// Highway 1.0.3 converts halves only in vectors, and its portable code turns infinities and NaN into finite numbers.
float from_half(uint16_t bits) {
  constexpr int kHalfFractionBits = 10;
  constexpr int kFloatFractionBits = 23;
  constexpr uint32_t kHalfMaxExponent = 0x1f;  // The highest exponent marks infinities and NaN.
  constexpr uint32_t kFloatMaxExponent = 0xff;
  constexpr uint32_t kBiasDifference = 127 - 15;
  constexpr uint32_t kSignBit = 0x8000;
  constexpr float kSmallestSubnormal = 0x1p-24F;

  const uint32_t exponent = (bits >> kHalfFractionBits) & kHalfMaxExponent;
  const uint32_t fraction = bits & ((1U << kHalfFractionBits) - 1);
  float magnitude = 0;
  if (exponent == 0) {
    magnitude = static_cast<float>(fraction) * kSmallestSubnormal;
  } else {
    const uint32_t float_exponent = exponent == kHalfMaxExponent ? kFloatMaxExponent : exponent + kBiasDifference;
    const uint32_t float_fraction = fraction << (kFloatFractionBits - kHalfFractionBits);
    magnitude = std::bit_cast<float>(float_exponent << kFloatFractionBits | float_fraction);
  }
  return (bits & kSignBit) != 0 ? -magnitude : magnitude;
}

// A bfloat16 is the upper half of a float.
float from_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

int64_t from_uint64(uint64_t value) {
  if (value > std::numeric_limits<int64_t>::max()) fail("the uint64 value {} does not fit in int64", value);
  return static_cast<int64_t>(value);
}

template <class From, class To>
To cast_number(From value) {
  return static_cast<To>(value);
}

template <class From, class To, To (*convert)(From) = cast_number<From, To>>
void widen(const char* from, void* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    From value;
    std::memcpy(&value, from + i * sizeof(From), sizeof(From));
    static_cast<To*>(to)[i] = convert(value);
  }
}

// A dtype is saved in the first type that loads as it.
constexpr StoredType kStoredTypes[] = {
    {.safetensors = "F32", .numpy = "f4", .idx = 0x0D, .onnx = 1, .bytes = 4, .dtype = float32},
    {.safetensors = "F64", .numpy = "f8", .idx = 0x0E, .onnx = 11, .bytes = 8, .dtype = float64},
    {.safetensors = "I32", .numpy = "i4", .idx = 0x0C, .onnx = 6, .bytes = 4, .dtype = int32},
    {.safetensors = "I64", .numpy = "i8", .onnx = 7, .bytes = 8, .dtype = int64},
    {.safetensors = "U8", .numpy = "u1", .idx = 0x08, .onnx = 2, .bytes = 1, .dtype = uint8},
    // Bools are converted because a file may hold any byte, and a bool only 0 or 1.
    {.safetensors = "BOOL", .numpy = "b1", .onnx = 9, .bytes = 1, .dtype = boolean, .widen = widen<uint8_t, bool>},
    {.safetensors = "F16",
     .numpy = "f2",
     .onnx = 10,
     .bytes = 2,
     .dtype = float32,
     .widen = widen<uint16_t, float, from_half>},
    {.safetensors = "BF16", .onnx = 16, .bytes = 2, .dtype = float32, .widen = widen<uint16_t, float, from_bfloat16>},
    {.safetensors = "I8",
     .numpy = "i1",
     .idx = 0x09,
     .onnx = 3,
     .bytes = 1,
     .dtype = int32,
     .widen = widen<int8_t, int32_t>},
    {.safetensors = "I16",
     .numpy = "i2",
     .idx = 0x0B,
     .onnx = 5,
     .bytes = 2,
     .dtype = int32,
     .widen = widen<int16_t, int32_t>},
    {.safetensors = "U16", .numpy = "u2", .onnx = 4, .bytes = 2, .dtype = int32, .widen = widen<uint16_t, int32_t>},
    {.safetensors = "U32", .numpy = "u4", .onnx = 12, .bytes = 4, .dtype = int64, .widen = widen<uint32_t, int64_t>},
    {.safetensors = "U64",
     .numpy = "u8",
     .onnx = 13,
     .bytes = 8,
     .dtype = int64,
     .widen = widen<uint64_t, int64_t, from_uint64>},
};

constexpr const StoredType* first_type_that_loads_as(DType dtype) {
  return std::find_if(std::begin(kStoredTypes), std::end(kStoredTypes),
                      [dtype](const StoredType& type) { return type.dtype == dtype; });
}

constexpr bool can_be_saved(const detail::DTypeTraits& traits) {
  const StoredType* type = first_type_that_loads_as(traits.dtype);
  if (type == std::end(kStoredTypes)) return false;
  return type->bytes == traits.bytes && !type->safetensors.empty() && !type->numpy.empty();
}

static_assert(std::all_of(std::begin(detail::kDTypeTable), std::end(detail::kDTypeTable), can_be_saved),
              "every dtype needs a row of its own size in kStoredTypes, with a name in each format that is written");

}  // namespace

std::span<const StoredType> stored_types() { return kStoredTypes; }

const StoredType& stored_type_of(DType dtype) { return *first_type_that_loads_as(dtype); }

}  // namespace tapeflow::io
