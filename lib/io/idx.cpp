// IDX, the format of MNIST: two zero bytes, a type code, the rank, a 32-bit extent for each axis, then the elements.
// All numbers are big-endian.
//
// This is the smallest reader, and the model for a new format. docs/internals/contributing.md lists the other files to
// change.
//  1. Do the work inside `with_context(path, ...)`, which starts every error with the path.
//  2. Parse the header into a StoredArray. If the format names its element types, add those to the StoredType table.
//  3. Check the declared size against the real one before anything is allocated, then call `StoredArray::read`.
//  4. To save, write a header and `bytes_of(tensor)` to an AtomicFile, as `save_npy` does.
#include "lib/io/support/gzip_stream.hpp"
#include "lib/io/support/stored_array.hpp"

namespace tapeflow::io {
namespace {

constexpr size_t kMagicBytes = 4;
constexpr size_t kExtentBytes = 4;

StoredArray read_header(ByteStream& stream) {
  uint8_t magic[kMagicBytes];
  stream.read(magic, kMagicBytes);
  const uint8_t type_code = magic[2];
  const int rank = magic[3];

  const StoredType* type = find_stored_type(&StoredType::idx, type_code);
  if (magic[0] != 0 || magic[1] != 0 || type == nullptr) {
    fail("it is not an IDX file: it starts with the bytes {:02x} {:02x} {:02x}", magic[0], magic[1], type_code);
  }

  Shape shape;
  for (int axis = 0; axis < rank; ++axis) shape.push_back(static_cast<int64_t>(stream.read_big_endian(kExtentBytes)));
  return {.type = type, .shape = shape, .big_endian = true};
}

Tensor read_elements(ByteStream& stream, const StoredArray& array, uint64_t file_size, const UnpackOptions& options) {
  check_unpacked_size(array.bytes(), file_size, options);
  Tensor tensor = array.read(stream);
  stream.expect_end();
  return tensor;
}

}  // namespace

Tensor load_idx(const std::string& path, const UnpackOptions& options) {
  return with_context(path, [&] {
    InputFile file(path);
    if (is_gzipped(file)) {
      GzipStream unpacked(file);
      const StoredArray array = read_header(unpacked);
      return read_elements(unpacked, array, file.size(), options);
    }

    const StoredArray array = read_header(file);
    const uint64_t header_bytes = kMagicBytes + kExtentBytes * array.shape.rank();
    array.require_size(file.size() - header_bytes);
    return read_elements(file, array, file.size(), options);
  });
}

}  // namespace tapeflow::io
