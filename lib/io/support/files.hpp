// Reading files. Errors here leave the path out: callers put it in front with `with_context`.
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

/// Runs `action`, and puts "CONTEXT: " before the message of an error from it.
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

inline constexpr size_t kMaxBytesPerCall = size_t{1} << 30;  // zlib counts in int.

/// Throws "cannot ACTION", with the reason that errno gives.
[[noreturn]] void fail_to(std::string_view action);

/// Throws for a path that is empty or has a null byte.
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

  /// Throws if the stream ends first.
  void read(void* into, size_t count);
  std::string read_string(size_t count);
  uint64_t read_little_endian(size_t bytes);
  /// Throws unless the stream has ended. A decompressor checks its checksum only then.
  void expect_end();

 private:
  /// Reads up to `count` bytes, which is at most 2^30, and none only at the end.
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

/// A regular file, so that its size is known before anything is allocated.
class InputFile final : public ByteStream {
 public:
  explicit InputFile(const std::string& path);

  uint64_t size() const { return size_; }
  /// A second descriptor, for a library that closes the one it is given.
  int duplicate() const;
  /// Goes on reading at a byte, counted from the start.
  void seek(uint64_t position);

 private:
  size_t read_some(void* into, size_t count) override;

  Descriptor file_;
  uint64_t size_;
};

/// All of a file, which may hold at most `max_bytes`.
std::string read_file(const std::string& path, uint64_t max_bytes);

}  // namespace tapeflow::io
