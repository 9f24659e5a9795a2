#include "lib/io/support/atomic_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "lib/io/support/file_access.hpp"
#include "lib/ops/state/host_state.hpp"

namespace tapeflow::io {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxLinks = 40;  // Linux's limit on a chain of symbolic links.

constexpr mode_t kNewFileMode = 0666;  // The umask narrows it.
// A replacement is private until it has the old file's permissions, because anyone who opened it before then could
// keep reading it.
constexpr mode_t kReplacementMode = 0600;

std::string folder_of(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

// fs::canonical and fs::weakly_canonical would not follow a link to a file that does not exist yet.
fs::path follow_links(fs::path path) {
  for (int depth = 0; depth < kMaxLinks; ++depth) {
    std::error_code not_a_link;
    const fs::path destination = fs::read_symlink(path, not_a_link);
    if (not_a_link) break;
    path = path.parent_path() / destination;  // An absolute destination replaces the folder.
  }
  return path;
}

// Checks that `path` may be written, and returns the file to replace. That is the destination if `path` is a symbolic
// link, since renaming over the link would replace the link itself.
std::string checked_target(const std::string& path) {
  refuse_while_tracing("saving", "return the tensors, and save them outside the traced code");
  struct stat status;
  if (::stat(checked_path(path), &status) == 0) {
    require_regular(status);
    if (::access(path.c_str(), W_OK) != 0) fail_to("replace it");
  } else if (errno != ENOENT) {
    fail_to("write it");
  }
  return follow_links(path);
}

}  // namespace

AtomicFile::AtomicFile(const std::string& path)
    : target_(checked_target(path)),
      target_exists_(::access(target_.c_str(), F_OK) == 0),
      temporary_(folder_of(target_), target_exists_ ? kReplacementMode : kNewFileMode) {
  if (target_exists_) copy_access(target_, temporary_.descriptor());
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

  // The rename is durable only once the folder is synced. It is no error if the folder cannot be opened, or if the file
  // system cannot sync folders (EINVAL).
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
