#include "lib/toolchain/file_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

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
  constexpr int kFlags = O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC;
  file_.reset(TEMP_FAILURE_RETRY(open(path.c_str(), kFlags, S_IRUSR | S_IWUSR)));
  if (file_.number() < 0 || TEMP_FAILURE_RETRY(flock(file_.number(), flock_operation(mode))) != 0) {
    if (errno == ENOENT || errno == EWOULDBLOCK) return false;
    throw_errno("cannot lock", path);
  }

  // The previous holder may have removed the file, and a lock on a removed file keeps nobody out.
  struct stat held {};
  struct stat named {};
  return fstat(file_.number(), &held) == 0 && stat(path.c_str(), &named) == 0 && held.st_ino == named.st_ino;
}

void FileLock::share() { TEMP_FAILURE_RETRY(flock(file_.number(), LOCK_SH)); }

void FileLock::release() {
  // Closing is not enough: a child that another thread forked has a copy of the descriptor, which would keep the lock.
  if (file_.number() >= 0) flock(file_.number(), LOCK_UN);
  file_.reset();
}

}  // namespace tapeflow::toolchain
