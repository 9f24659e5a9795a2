#include "lib/io/support/temporary_files.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <map>
#include <memory>

#include "kernels/runtime/fork_safe_mutex.hpp"

namespace tapeflow::io {
namespace {

// Listing so many names takes about as long as syncing a small file.
constexpr int64_t kNamesListedPerSave = 1000;

bool is_temporary_name(const char* name) {
  int length = 0;
  std::sscanf(name, ".tapeflow-%*[0-9]-%*[0-9].tmp%n", &length);
  return length > 0 && name[length] == '\0';
}

bool still_names(const std::string& path, const Descriptor& file) {
  struct stat named;
  struct stat opened;
  return ::lstat(path.c_str(), &named) == 0 && ::fstat(file.get(), &opened) == 0 && named.st_ino == opened.st_ino &&
         named.st_dev == opened.st_dev;
}

// The process id in the name proves nothing: it may be reused, or be that of another container or host.
void remove_if_abandoned(const std::string& path) {
  struct stat status;
  if (::lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (file.get() >= 0 && ::flock(file.get(), LOCK_SH | LOCK_NB) == 0 && still_names(path, file)) ::unlink(path.c_str());
}

// Gives the number of names in the folder.
int64_t remove_abandoned_files(const std::string& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir(folder.c_str()), ::closedir);
  if (listing == nullptr) return 0;
  int64_t names = 0;
  while (const dirent* entry = ::readdir(listing.get())) {
    ++names;
    if (is_temporary_name(entry->d_name)) remove_if_abandoned(folder + entry->d_name);
  }
  return names;
}

// A large folder is not listed for every save, or filling it with small files would take quadratic time.
class ListingSchedule {
 public:
  static bool is_due(const std::string& folder) {
    const std::lock_guard lock(kernels::fork_safe_mutex<ListingSchedule>());
    const auto found = saves_to_skip().find(folder);
    if (found == saves_to_skip().end()) return true;
    if (--found->second == 0) saves_to_skip().erase(found);
    return false;
  }

  static void note_listing(const std::string& folder, int64_t names) {
    if (names < kNamesListedPerSave) return;
    const std::lock_guard lock(kernels::fork_safe_mutex<ListingSchedule>());
    saves_to_skip()[folder] = names / kNamesListedPerSave;
  }

 private:
  // Never destroyed: a program may save after main has ended.
  static std::map<std::string, int64_t>& saves_to_skip() {
    static auto* const by_folder = new std::map<std::string, int64_t>;
    return *by_folder;
  }
};

// Sets `path` to the file's.
Descriptor create_locked(const std::string& folder, mode_t permissions, std::string& path) {
  static std::atomic<uint64_t> count{0};
  if (ListingSchedule::is_due(folder)) ListingSchedule::note_listing(folder, remove_abandoned_files(folder));
  for (;;) {
    path = fmt::format("{}.tapeflow-{}-{}.tmp", folder, ::getpid(), count++);
    Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions));
    if (file.get() < 0 && errno == EEXIST) continue;
    if (file.get() < 0) fail_to("write in its folder");

    // Until it is locked, another save may take it for abandoned. On a file system without locks none does.
    const bool being_removed = ::flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    const bool removed = ::access(path.c_str(), F_OK) != 0 && errno == ENOENT;
    if (!being_removed && !removed) return file;
  }
}

}  // namespace

TemporaryFile::TemporaryFile(const std::string& folder, mode_t permissions)
    : file_(create_locked(folder, permissions, path_)) {}

TemporaryFile::~TemporaryFile() {
  if (!path_.empty()) ::unlink(path_.c_str());
}

void TemporaryFile::rename_to(const std::string& target) {
  if (::rename(path_.c_str(), target.c_str()) != 0) fail_to("replace it");
  path_.clear();
}

}  // namespace tapeflow::io
