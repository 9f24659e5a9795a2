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

constexpr size_t kBlockBytes = 1 << 15;
constexpr uint64_t kAlwaysUnpacked = uint64_t{256} << 20;
constexpr uint64_t kDeflateMaxExpansion = 1032;  // Two bits stand for at most 258 bytes.

float from_half(uint16_t bits) {
  const uint32_t exponent = (bits >> 10) & 0x1f;
  const uint32_t fraction = bits & 0x3ff;
  const uint32_t wide_exponent = exponent == 0x1f ? 0xff : exponent + (127 - 15);
  const float magnitude = exponent == 0 ? static_cast<float>(fraction) * 0x1p-24F
                                        : std::bit_cast<float>(wide_exponent << 23 | fraction << 13);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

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

// The first type of each dtype is the one in which it is saved.
constexpr StoredType kStoredTypes[] = {
    {"F32", "f4", 0x0D, 4, float32, nullptr},
    {"F64", "f8", 0x0E, 8, float64, nullptr},
    {"I32", "i4", 0x0C, 4, int32, nullptr},
    {"I64", "i8", 0, 8, int64, nullptr},
    {"U8", "u1", 0x08, 1, uint8, nullptr},
    {"BOOL", "b1", 0, 1, boolean, widen<uint8_t, bool>},  // A file may hold any byte, and a bool only 0 or 1.
    {"F16", "f2", 0, 2, float32, widen<uint16_t, float, from_half>},
    {"BF16", "", 0, 2, float32, widen<uint16_t, float, from_bfloat16>},
    {"I8", "i1", 0x09, 1, int32, widen<int8_t, int32_t>},
    {"I16", "i2", 0x0B, 2, int32, widen<int16_t, int32_t>},
    {"U16", "u2", 0, 2, int32, widen<uint16_t, int32_t>},
    {"U32", "u4", 0, 4, int64, widen<uint32_t, int64_t>},
    {"U64", "u8", 0, 8, int64, widen<uint64_t, int64_t, from_uint64>},
};

void read_elements(ByteStream& stream, const StoredArray& array, char* into, int64_t count) {
  const size_t width = array.type->bytes;
  stream.read(into, count * width);
  if (!array.big_endian || width == 1) return;
  for (int64_t i = 0; i < count; ++i) std::reverse(into + i * width, into + (i + 1) * width);
}

}  // namespace

std::span<const StoredType> stored_types() { return kStoredTypes; }

const StoredType& stored_type_of(DType dtype) {
  return *std::find_if(std::begin(kStoredTypes), std::end(kStoredTypes),
                       [&](const StoredType& type) { return type.dtype == dtype; });
}

void StoredArray::require_size(uint64_t available) const {
  if (bytes() == available) return;
  fail("{}: the shape {} takes {} bytes, and there are {}",
       bytes() > available ? "it is truncated" : "it holds more data than its header declares", shape, bytes(),
       available);
}

Tensor StoredArray::read(ByteStream& stream) const {
  Tensor tensor = allocate_tensor(type->dtype, shape);
  read_into(stream, mutable_data<void>(tensor));
  return tensor;
}

void StoredArray::read_into(ByteStream& stream, void* values) const {
  char* into = static_cast<char*>(values);
  const int64_t size = shape.num_elements();
  if (type->widen == nullptr) return read_elements(stream, *this, into, size);
  char block[kBlockBytes];
  const auto per_block = static_cast<int64_t>(kBlockBytes / type->bytes);
  for (int64_t done = 0; done < size; done += per_block) {
    const int64_t count = std::min(size - done, per_block);
    read_elements(stream, *this, block, count);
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
  if (unpacked > kAlwaysUnpacked && expansion > options.max_expansion) {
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
