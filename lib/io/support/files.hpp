// Reading files. The errors thrown here do not name the file: callers add its path with `with_context`.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <new>
#include <string>
#include <string_view>
#include <utility>

#include "lib/core/errors/fail.hpp"
#include "lib/io/support/text.hpp"

namespace tapeflow::io {

/// Runs `action`. If it throws an Error or runs out of memory, throws an Error that starts with "CONTEXT: ".
template <class Action>
auto with_context(std::string_view context, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail_in(context, error);
  } catch (const std::bad_alloc&) {
    fail("{}: out of memory", context);
  }
}

/// The most bytes to pass to one call that reads or writes, since zlib's counts have only 32 bits.
inline constexpr size_t kMaxBytesPerCall = size_t{1} << 30;

/// Throws "cannot ACTION", with the reason that errno gives.
[[noreturn]] void fail_to(std::string_view action);

/// The path as a C string. Throws if it is empty or has a null byte.
const char* checked_path(const std::string& path);

/// Throws for a folder, a pipe or a device.
void require_regular(const struct stat& status);

/// Bytes that are read in order, from a file or out of a decompressor.
class ByteStream {
 public:
  ByteStream() = default;
  ByteStream(const ByteStream&) = delete;
  ByteStream& operator=(const ByteStream&) = delete;
  virtual ~ByteStream() = default;

  /// These read exactly the bytes asked for, and throw if the stream ends first. An integer has at most 8 bytes.
  void read(void* into, size_t count);
  std::string read_string(size_t count);
  uint64_t read_little_endian(size_t bytes);
  uint64_t read_big_endian(size_t bytes);

  /// Throws unless the stream has ended. A decompressor verifies its checksum only when it reaches the end.
  void expect_end();

 private:
  /// Reads up to `count` bytes, and returns how many it read: 0 only at the end. `count` is at most kMaxBytesPerCall.
  virtual size_t read_some(void* into, size_t count) = 0;
};

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int get() const { return number_; }

 private:
  int number_;
};

/// A file that is open for reading. It must be a regular file, so that a reader can check the sizes in a header against
/// the file's size before it allocates.
class InputFile final : public ByteStream {
 public:
  explicit InputFile(const std::string& path);

  uint64_t size() const { return size_; }
  /// A new descriptor for the file, which the caller owns. It is for libraries that close the one they are given.
  int duplicate() const;
  /// Moves to a byte offset from the start of the file.
  void seek(uint64_t position);

 private:
  size_t read_some(void* into, size_t count) override;

  Descriptor file_;
  uint64_t size_;
};

/// Reads a whole file. Throws if it is larger than `max_bytes`.
std::string read_file(const std::string& path, uint64_t max_bytes);

}  // namespace tapeflow::io
