#include "lib/io/support/stored_array.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "lib/core/tensor_impl.hpp"

namespace tapeflow::io {
namespace {

static_assert(std::endian::native == std::endian::little, "the readers and writers assume a little-endian machine");

constexpr size_t kBlockBytes = 32 << 10;  // Elements that need converting are read in blocks of this size.
constexpr uint64_t kAlwaysAllowedBytes = uint64_t{256} << 20;  // `max_expansion` applies only above this size.
constexpr uint64_t kDeflateMaxExpansion = 1032;  // In a deflate stream, two bits stand for at most 258 bytes.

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
    {.safetensors = "F32", .numpy = "f4", .idx = 0x0D, .bytes = 4, .dtype = float32},
    {.safetensors = "F64", .numpy = "f8", .idx = 0x0E, .bytes = 8, .dtype = float64},
    {.safetensors = "I32", .numpy = "i4", .idx = 0x0C, .bytes = 4, .dtype = int32},
    {.safetensors = "I64", .numpy = "i8", .bytes = 8, .dtype = int64},
    {.safetensors = "U8", .numpy = "u1", .idx = 0x08, .bytes = 1, .dtype = uint8},
    // Bools are converted because a file may hold any byte, and a bool only 0 or 1.
    {.safetensors = "BOOL", .numpy = "b1", .bytes = 1, .dtype = boolean, .widen = widen<uint8_t, bool>},
    {.safetensors = "F16", .numpy = "f2", .bytes = 2, .dtype = float32, .widen = widen<uint16_t, float, from_half>},
    {.safetensors = "BF16", .bytes = 2, .dtype = float32, .widen = widen<uint16_t, float, from_bfloat16>},
    {.safetensors = "I8", .numpy = "i1", .idx = 0x09, .bytes = 1, .dtype = int32, .widen = widen<int8_t, int32_t>},
    {.safetensors = "I16", .numpy = "i2", .idx = 0x0B, .bytes = 2, .dtype = int32, .widen = widen<int16_t, int32_t>},
    {.safetensors = "U16", .numpy = "u2", .bytes = 2, .dtype = int32, .widen = widen<uint16_t, int32_t>},
    {.safetensors = "U32", .numpy = "u4", .bytes = 4, .dtype = int64, .widen = widen<uint32_t, int64_t>},
    {.safetensors = "U64", .numpy = "u8", .bytes = 8, .dtype = int64, .widen = widen<uint64_t, int64_t, from_uint64>},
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

// Reads `count` elements of the stored type, and makes them little-endian.
void read_stored_elements(ByteStream& stream, const StoredArray& array, char* into, int64_t count) {
  const size_t width = array.type->bytes;
  stream.read(into, count * width);
  if (!array.big_endian || width == 1) return;
  for (int64_t i = 0; i < count; ++i) std::reverse(into + i * width, into + (i + 1) * width);
}

}  // namespace

std::span<const StoredType> stored_types() { return kStoredTypes; }

const StoredType& stored_type_of(DType dtype) { return *first_type_that_loads_as(dtype); }

void StoredArray::require_size(uint64_t available) const {
  if (bytes() == available) return;
  const char* problem = bytes() > available ? "it is truncated" : "it holds more data than its header declares";
  fail("{}: the shape {} takes {} bytes, and there are {}", problem, shape, bytes(), available);
}

Tensor StoredArray::read(ByteStream& stream) const {
  Tensor tensor = allocate_tensor(type->dtype, shape);
  read_into(stream, mutable_data<void>(tensor));
  return tensor;
}

void StoredArray::read_into(ByteStream& stream, void* values) const {
  char* into = static_cast<char*>(values);
  const int64_t size = shape.num_elements();
  if (type->widen == nullptr) {
    read_stored_elements(stream, *this, into, size);
    return;
  }

  char block[kBlockBytes];
  const auto per_block = static_cast<int64_t>(kBlockBytes / type->bytes);
  for (int64_t done = 0; done < size; done += per_block) {
    const int64_t count = std::min(size - done, per_block);
    read_stored_elements(stream, *this, block, count);
    type->widen(block, into + done * size_of(type->dtype), count);
  }
}

void check_unpacked_size(uint64_t unpacked, uint64_t file_size, const UnpackOptions& options) {
  if (!(options.max_expansion >= 1)) fail("max_expansion must be at least 1, not {}", options.max_expansion);
  if (unpacked / kDeflateMaxExpansion > file_size) {
    fail("it is truncated or damaged: it declares {} bytes, which {} compressed bytes cannot hold", unpacked,
         file_size);
  }
  const double expansion = static_cast<double>(unpacked) / static_cast<double>(file_size);
  if (unpacked > kAlwaysAllowedBytes && expansion > options.max_expansion) {
    fail("it would unpack to {} bytes, over {} times its size; if you trust it, pass {{.max_expansion = {}}}", unpacked,
         options.max_expansion, std::ceil(expansion));
  }
}

std::string_view bytes_of(const Tensor& tensor) {
  return visit_dtype(tensor.dtype(), [&]<class T>() {
    const Values<T> values = tensor.values<T>();
    return std::string_view(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
  });
}

}  // namespace tapeflow::io
