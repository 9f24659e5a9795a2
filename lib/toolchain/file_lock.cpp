#include "lib/toolchain/file_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace tapeflow::toolchain {
namespace {

int flock_operation(FileLock::Mode mode) {
  if (mode == FileLock::Mode::shared) return LOCK_SH;
  if (mode == FileLock::Mode::exclusive) return LOCK_EX;
  return LOCK_EX | LOCK_NB;
}

}  // namespace

bool FileLock::acquire(const std::string& path, Mode mode) {
  release();
  descriptor_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (descriptor_ < 0 || flock(descriptor_, flock_operation(mode)) != 0) {
    if (errno == ENOENT || errno == EWOULDBLOCK) return false;
    throw std::system_error(errno, std::generic_category(), "cannot lock " + path);
  }

  // The previous holder may have removed the file, and a lock on a removed file keeps nobody out.
  struct stat held {};
  struct stat named {};
  return fstat(descriptor_, &held) == 0 && stat(path.c_str(), &named) == 0 && held.st_ino == named.st_ino;
}

void FileLock::share() { flock(descriptor_, LOCK_SH); }

void FileLock::release() {
  if (descriptor_ >= 0) close(descriptor_);
  descriptor_ = -1;
}

}  // namespace tapeflow::toolchain
