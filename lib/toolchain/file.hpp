// Reading and writing whole files. Unlike a file stream's, these descriptors are closed on exec, so a program that
// another thread starts does not inherit them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tapeflow::toolchain {

/// Owns a file descriptor. A negative number stands for none.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(); }

  int number() const { return number_; }
  /// Closes the descriptor, and takes `number` in its place.
  void reset(int number = -1);

  /// The file from its start, up to `most_bytes`, or nothing if it cannot be read.
  std::optional<std::string> read(size_t most_bytes = SIZE_MAX) const;
  /// Overwrites the start of the file. Returns false, with errno set, if that fails.
  bool write(std::string_view content) const;

 private:
  int number_;
};

/// The file, up to `most_bytes`, or nothing if it cannot be read.
std::optional<std::string> read_file(const std::string& path, size_t most_bytes = SIZE_MAX);

/// Creates or replaces a file that only its owner can read and write. Throws std::system_error.
void write_file(const std::string& path, std::string_view content);

/// Throws a std::system_error for errno, as in "cannot write PATH: No space left on device".
[[noreturn]] void throw_errno(const char* action, const std::string& subject);

}  // namespace tapeflow::toolchain
