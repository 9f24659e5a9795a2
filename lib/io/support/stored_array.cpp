#include "lib/io/support/stored_array.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "lib/core/tensor_impl.hpp"

namespace tapeflow::io {
namespace {

static_assert(std::endian::native == std::endian::little, "the readers and writers assume a little-endian machine");

constexpr size_t kBlockBytes = 32 << 10;  // Elements that need converting are read in blocks of this size.
constexpr uint64_t kAlwaysAllowedBytes = uint64_t{256} << 20;  // `max_expansion` applies only above this size.
constexpr uint64_t kDeflateMaxExpansion = 1032;  // In a deflate stream, two bits stand for at most 258 bytes.

// Reads `count` elements of the stored type, and makes them little-endian.
void read_stored_elements(ByteStream& stream, const StoredArray& array, char* into, int64_t count) {
  const size_t width = array.type->bytes;
  stream.read(into, count * width);
  if (!array.big_endian || width == 1) return;
  for (int64_t i = 0; i < count; ++i) std::reverse(into + i * width, into + (i + 1) * width);
}

}  // namespace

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
