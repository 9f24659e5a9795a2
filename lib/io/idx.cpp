// IDX: two zero bytes, a type, a rank, the extents in 32 bits, then the elements. All numbers are big-endian.
#include <zlib.h>

#include <algorithm>
#include <optional>

#include "lib/io/support/stored_array.hpp"

namespace tapeflow::io {
namespace {

constexpr unsigned char kGzipFirstByte = 0x1f;

// Not gzread, which in zlib 1.2 takes a file that is cut inside its checksum for a whole one.
class GzipStream final : public ByteStream {
 public:
  explicit GzipStream(InputFile& file) : file_(file), unread_(file.size()) {
    constexpr int kExpectGzip = 16;
    if (inflateInit2(&zlib_, MAX_WBITS + kExpectGzip) != Z_OK) throw std::bad_alloc();
  }
  ~GzipStream() override { inflateEnd(&zlib_); }

 private:
  size_t read_some(void* into, size_t count) override {
    zlib_.next_out = static_cast<Bytef*>(into);
    zlib_.avail_out = static_cast<uInt>(count);
    while (zlib_.avail_out == count) {
      if (zlib_.avail_in == 0) refill();
      if (status_ == Z_STREAM_END) {  // Another member may follow, or padding.
        if (zlib_.avail_in == 0 || *zlib_.next_in != kGzipFirstByte) return 0;
        inflateReset(&zlib_);
      }
      status_ = inflate(&zlib_, Z_NO_FLUSH);
      if (status_ == Z_BUF_ERROR) fail("it is truncated: its gzip stream stops short");
      if (status_ < 0 || status_ == Z_NEED_DICT) fail("its gzip stream is damaged ({})", zError(status_));
    }
    return count - zlib_.avail_out;
  }

  void refill() {
    packed_ = file_.read_string(std::min<uint64_t>(unread_, 1 << 17));
    unread_ -= packed_.size();
    zlib_.next_in = reinterpret_cast<Bytef*>(packed_.data());
    zlib_.avail_in = static_cast<uInt>(packed_.size());
  }

  InputFile& file_;
  uint64_t unread_;
  std::string packed_;
  z_stream zlib_ = {};
  int status_ = Z_OK;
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
    InputFile file(path);
    std::optional<GzipStream> unpacked;
    if (InputFile(path).read_little_endian(1) == kGzipFirstByte) unpacked.emplace(file);
    ByteStream& stream = unpacked ? static_cast<ByteStream&>(*unpacked) : file;
    const StoredArray array = read_header(stream);
    if (!unpacked) array.require_size(file.size() - 4 * (1 + array.shape.rank()));
    check_unpacked_size(array.bytes(), file.size(), options);
    Tensor tensor = array.read(stream);
    stream.expect_end();
    return tensor;
  });
}

}  // namespace tapeflow::io
