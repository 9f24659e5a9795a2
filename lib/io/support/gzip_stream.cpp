#include "lib/io/support/gzip_stream.hpp"

#include <algorithm>

namespace tapeflow::io {
namespace {

constexpr unsigned char kGzipFirstByte = 0x1f;
constexpr uint64_t kInputBlockBytes = 128 << 10;

// Adding 16 to the window size tells zlib to expect a gzip header and checksum.
constexpr int kGzipWindowBits = MAX_WBITS + 16;

}  // namespace

bool is_gzipped(InputFile& file) {
  const uint64_t first_byte = file.read_little_endian(1);
  file.seek(0);
  return first_byte == kGzipFirstByte;
}

GzipStream::GzipStream(InputFile& file) : file_(file), unread_bytes_(file.size()) {
  if (inflateInit2(&zlib_, kGzipWindowBits) != Z_OK) throw std::bad_alloc();
}

GzipStream::~GzipStream() { inflateEnd(&zlib_); }

size_t GzipStream::read_some(void* into, size_t count) {
  zlib_.next_out = static_cast<Bytef*>(into);
  zlib_.avail_out = static_cast<uInt>(count);
  while (zlib_.avail_out == count) {
    if (zlib_.avail_in == 0) refill_input();
    if (status_ == Z_STREAM_END) {
      // A gzip file may have several members. Anything else after a member is padding.
      const bool member_follows = zlib_.avail_in > 0 && *zlib_.next_in == kGzipFirstByte;
      if (!member_follows) return 0;
      inflateReset(&zlib_);
    }
    status_ = inflate(&zlib_, Z_NO_FLUSH);
    if (status_ == Z_BUF_ERROR) fail("it is truncated: its gzip stream stops short");
    if (status_ < 0 || status_ == Z_NEED_DICT) fail("its gzip stream is damaged ({})", zError(status_));
  }
  return count - zlib_.avail_out;
}

void GzipStream::refill_input() {
  input_ = file_.read_string(std::min(unread_bytes_, kInputBlockBytes));
  unread_bytes_ -= input_.size();
  zlib_.next_in = reinterpret_cast<Bytef*>(input_.data());
  zlib_.avail_in = static_cast<uInt>(input_.size());
}

}  // namespace tapeflow::io
