// Reading and replacing files. Errors here leave the path out: callers put it in front with `with_context`.
#pragma once

#include <cstdint>
#include <new>
#include <string>
#include <string_view>

#include "lib/core/fail.hpp"
#include "lib/io/text.hpp"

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
  Descriptor(const Descriptor&) = delete;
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

 private:
  size_t read_some(void* into, size_t count) override;

  Descriptor file_;
  uint64_t size_;
};

/// All of a file, which may hold at most `max_bytes`.
std::string read_file(const std::string& path, uint64_t max_bytes);

/// The next content of a file. It grows in a temporary file beside the target, which is untouched until `commit`.
class AtomicFile {
 public:
  explicit AtomicFile(const std::string& path);
  ~AtomicFile();

  void write(std::string_view bytes);
  /// Puts the content on the disk, then in the target's place.
  void commit();

 private:
  std::string target_;
  std::string temporary_;
  Descriptor file_;
};

/// Replaces a file with `content` through an AtomicFile. Unlike the rest, it names the path in its errors.
void save_text(const std::string& path, std::string_view content);

}  // namespace tapeflow::io
