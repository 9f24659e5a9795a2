// A lock between processes that ends with its holder, however that ends.
#pragma once

#include <string>

namespace tapeflow::cli {

class FileLock {
 public:
  enum class Mode { kShared, kExclusive, kExclusiveIfFree };

  FileLock() = default;
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock() { release(); }

  /// Gives up any lock held, and locks `path`, which it creates. Fails if the file or its folder was removed meanwhile.
  bool acquire(const std::string& path, Mode mode);

  /// Lets other shared holders in.
  void share();

 private:
  void release();

  int descriptor_ = -1;
};

}  // namespace tapeflow::cli
