// IDX: two zero bytes, a type, a rank, the extents in 32 bits, then the elements. All numbers are big-endian.
#include <unistd.h>
#include <zlib.h>

#include "lib/io/stored_array.hpp"

namespace tapeflow::io {
namespace {

// zlib hands on a file that is not gzipped as it is.
class GzipStream final : public ByteStream {
 public:
  explicit GzipStream(const InputFile& file) {
    const int descriptor = file.duplicate();
    file_ = gzdopen(descriptor, "rb");
    if (file_ == nullptr) {
      ::close(descriptor);
      throw std::bad_alloc();
    }
    gzbuffer(file_, 1 << 17);
  }
  ~GzipStream() override { gzclose(file_); }

  bool is_compressed() const { return gzdirect(file_) == 0; }

 private:
  size_t read_some(void* into, size_t count) override {
    gzclearerr(file_);  // Once zlib has seen the end of the file, it would not notice that the checksum is cut off.
    const int got = gzread(file_, into, static_cast<unsigned>(count));
    int status = Z_OK;
    gzerror(file_, &status);
    if (status == Z_BUF_ERROR) fail("it is truncated: its gzip stream stops short");
    if (got < 0) fail("its gzip stream is damaged or cannot be read ({})", zError(status));
    return got;
  }

  gzFile file_;
};

StoredArray read_header(ByteStream& stream) {
  uint8_t magic[4];
  stream.read(magic, sizeof(magic));
  const StoredType* type = find_stored_type(&StoredType::idx, magic[2]);
  if (magic[0] != 0 || magic[1] != 0 || type == nullptr) {
    fail("it is not an IDX file: it starts with the bytes {:02x} {:02x} {:02x}", magic[0], magic[1], magic[2]);
  }
  StoredArray array{.type = type, .shape = {}, .big_endian = true};
  for (int axis = 0; axis < magic[3]; ++axis) array.shape.push_back(__builtin_bswap32(stream.read_little_endian(4)));
  return array;
}

}  // namespace

Tensor load_idx(const std::string& path, const UnpackOptions& options) {
  return with_context(path, [&] {
    const InputFile file(path);
    GzipStream stream(file);
    const StoredArray array = read_header(stream);
    if (!stream.is_compressed()) array.require_size(file.size() - 4 * (1 + array.shape.rank()));
    check_unpacked_size(array.bytes(), file.size(), options);
    Tensor tensor = array.read(stream);
    stream.expect_end();
    return tensor;
  });
}

}  // namespace tapeflow::io
