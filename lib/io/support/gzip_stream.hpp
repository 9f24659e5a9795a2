// Reading a gzipped file as a stream of its decompressed bytes.
#pragma once

#include <zlib.h>

#include <string>

#include "lib/io/support/files.hpp"

namespace tapeflow::io {

/// Whether the file starts with gzip's first magic byte. Leaves the file positioned at its start.
bool is_gzipped(InputFile& file);

/// Decompresses `file`, which must be positioned at its start and outlive the stream.
/// It does not use gzread, which in zlib 1.2 accepts a file that is truncated inside its checksum.
class GzipStream final : public ByteStream {
 public:
  explicit GzipStream(InputFile& file);
  ~GzipStream() override;

 private:
  size_t read_some(void* into, size_t count) override;
  void refill_input();

  InputFile& file_;
  uint64_t unread_bytes_;
  std::string input_;  // The compressed bytes that zlib is working through.
  z_stream zlib_ = {};
  int status_ = Z_OK;  // The last result of inflate.
};

}  // namespace tapeflow::io
