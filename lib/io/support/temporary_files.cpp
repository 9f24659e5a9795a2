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

// Listing this many names in a folder takes about as long as syncing a small file.
constexpr int64_t kNamesListedPerSave = 1000;

bool is_temporary_name(const char* name) {
  int length = 0;
  std::sscanf(name, ".tapeflow-%*[0-9]-%*[0-9].tmp%n", &length);
  return length > 0 && name[length] == '\0';
}

// Whether `path` still refers to the open file, and not to one that has taken its name.
bool still_names(const std::string& path, const Descriptor& file) {
  struct stat named;
  struct stat opened;
  if (::lstat(path.c_str(), &named) != 0 || ::fstat(file.get(), &opened) != 0) return false;
  return named.st_ino == opened.st_ino && named.st_dev == opened.st_dev;
}

// Only the lock shows whether a file is in use. The process id in its name may have been reused, or may belong to
// another container or host.
void remove_if_abandoned(const std::string& path) {
  struct stat status;
  if (::lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (file.get() < 0) return;
  const bool abandoned = ::flock(file.get(), LOCK_SH | LOCK_NB) == 0;
  if (abandoned && still_names(path, file)) ::unlink(path.c_str());
}

// Returns the number of names in the folder. Unlike fs::directory_iterator, readdir builds no path for each of them.
int64_t remove_abandoned_files(const std::string& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir(folder.c_str()), ::closedir);
  if (listing == nullptr) return 0;
  int64_t names = 0;
  while (const dirent* entry = ::readdir(listing.get())) {
    ++names;
    if (is_temporary_name(entry->d_name)) remove_if_abandoned(folder + "/" + entry->d_name);
  }
  return names;
}

// Decides which saves search their folder for abandoned files. If every save did, filling a folder with small files
// would take quadratic time. So after a search, one save is skipped for each kNamesListedPerSave names that it listed.
class ListingSchedule {
 public:
  static bool is_due(const std::string& folder) {
    const std::lock_guard lock(kernels::fork_safe_mutex<ListingSchedule>());
    const auto found = saves_to_skip().find(folder);
    if (found == saves_to_skip().end()) return true;
    int64_t& remaining = found->second;
    --remaining;
    if (remaining == 0) saves_to_skip().erase(found);
    return false;
  }

  static void note_listing(const std::string& folder, int64_t names) {
    if (names < kNamesListedPerSave) return;
    const std::lock_guard lock(kernels::fork_safe_mutex<ListingSchedule>());
    saves_to_skip()[folder] = names / kNamesListedPerSave;
  }

 private:
  // The map is never destroyed, because a program may save after main has ended.
  static std::map<std::string, int64_t>& saves_to_skip() {
    static auto* const by_folder = new std::map<std::string, int64_t>;
    return *by_folder;
  }
};

// Creates and locks a temporary file in `folder`, and sets `path` to its path.
Descriptor create_locked(const std::string& folder, mode_t permissions, std::string& path) {
  if (ListingSchedule::is_due(folder)) {
    const int64_t names = remove_abandoned_files(folder);
    ListingSchedule::note_listing(folder, names);
  }

  static std::atomic<uint64_t> next_number{0};
  while (true) {
    const uint64_t number = next_number++;
    path = fmt::format("{}/.tapeflow-{}-{}.tmp", folder, ::getpid(), number);
    Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions));
    if (file.get() < 0 && errno == EEXIST) continue;
    if (file.get() < 0) fail_to("write in its folder");

    // Until the file is locked, another save may take it for abandoned and remove it; then try another name. Other
    // errors from flock mean that the file system has no locks, and there no save removes anything.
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
