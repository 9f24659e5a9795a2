#include "lib/io/support/atomic_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>

#include "lib/io/support/file_access.hpp"
#include "lib/ops/state/host_state.hpp"

namespace tapeflow::io {
namespace {

constexpr int kMaxLinks = 40;  // As in Linux.

// With its last slash.
std::string folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

// The file that a save replaces. Links are followed, since renaming over one would cut it off from its file.
std::string replaceable_file(std::string path) {
  refuse_while_tracing("saving", "return the tensors, and save them outside the traced code");
  struct stat status;
  if (::stat(checked_path(path), &status) == 0) {
    require_regular(status);
    if (::access(path.c_str(), W_OK) != 0) fail_to("replace it");
  } else if (errno != ENOENT) {
    fail_to("write it");
  }
  char link[PATH_MAX];
  for (int depth = 0; depth < kMaxLinks; ++depth) {
    const ssize_t length = ::readlink(path.c_str(), link, sizeof(link));
    if (length <= 0) break;
    path = (link[0] == '/' ? "" : folder_of(path)) + std::string(link, length);
  }
  return path;
}

}  // namespace

// A replacement is private until it has the old file's permissions, since whoever opened it sooner could read on.
AtomicFile::AtomicFile(const std::string& path)
    : target_(replaceable_file(path)),
      replaces_(::access(target_.c_str(), F_OK) == 0),
      temporary_(folder_of(target_), replaces_ ? 0600 : 0666) {
  if (replaces_) copy_access(target_, temporary_.descriptor());
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(temporary_.descriptor(), bytes.data(), std::min(bytes.size(), kMaxBytesPerCall));
    if (written < 0 && errno != EINTR) fail_to("write it");
    if (written > 0) bytes.remove_prefix(written);
  }
}

void AtomicFile::commit() {
  if (::fsync(temporary_.descriptor()) != 0) fail_to("write it");
  temporary_.rename_to(target_);

  // The new name is part of the folder. Some folders cannot be opened, and some file systems sync none (EINVAL).
  const Descriptor folder(::open(folder_of(target_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder.get() >= 0 && ::fsync(folder.get()) != 0 && errno != EINVAL) fail_to("put its new name on the disk");
}

void save_text(const std::string& path, std::string_view content) {
  with_context(path, [&] {
    AtomicFile file(path);
    file.write(content);
    file.commit();
  });
}

}  // namespace tapeflow::io
