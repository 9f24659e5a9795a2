// A lock between threads and between processes, which the system releases when its holder exits, is killed or calls
// exec.
#pragma once

#include <string>

#include "lib/toolchain/file.hpp"

namespace tapeflow::toolchain {

class FileLock {
 public:
  enum class Mode { shared, exclusive, exclusive_if_free };

  FileLock() = default;
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock() { release(); }

  /// Releases any lock that is held, and locks `path`, creating the file if need be. Returns false if the file or its
  /// folder was removed meanwhile, or if the mode is `exclusive_if_free` and the file is already locked.
  bool acquire(const std::string& path, Mode mode);

  /// Turns the lock into a shared one.
  void share();

  const Descriptor& file() const { return file_; }

 private:
  void release();

  Descriptor file_;
};

}  // namespace tapeflow::toolchain
