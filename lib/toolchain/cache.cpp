// An entry of the cache is a folder that is named after the hash of its recipe. It holds:
//   lock       Locked while the entry is in use. Its change time is the time of the last use.
//   manifest   The recipe, the fingerprints of the artifact and its inputs, and the lookups.
//   PID/       The folder in which the process with that id built the artifact.
#include "lib/toolchain/cache.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <optional>
#include <stdexcept>

#include "lib/toolchain/file_status.hpp"

namespace tapeflow::toolchain {
namespace {

namespace fs = std::filesystem;

// Eviction removes only folders with this suffix, because the user may keep other things in the cache's folder.
constexpr const char* kEntrySuffix = ".tapeflow-entry";
constexpr uintmax_t kDefaultMegabytes = 512;
constexpr uintmax_t kMegabyte = 1 << 20;

fs::path cache_folder() {
  if (const auto chosen = environment("TAPEFLOW_CACHE_DIR"); !chosen.empty()) return fs::absolute(chosen);
  if (const auto caches = environment("XDG_CACHE_HOME"); !caches.empty()) return fs::absolute(caches) / "tapeflow";
  if (const auto home = environment("HOME"); !home.empty()) return fs::absolute(home) / ".cache/tapeflow";
  throw std::runtime_error("HOME is not set; set TAPEFLOW_CACHE_DIR to a folder for compiled scripts");
}

uintmax_t byte_limit() {
  const std::string text = environment("TAPEFLOW_CACHE_MB");
  if (text.empty()) return kDefaultMegabytes * kMegabyte;
  uint32_t megabytes = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), megabytes);
  if (error != std::errc() || *end != '\0') {
    throw std::runtime_error("TAPEFLOW_CACHE_MB is '" + text + "', not a number of megabytes");
  }
  return megabytes * kMegabyte;
}

// Each word follows its length, so that no two recipes have the same key.
std::string key_of(const Words& recipe) {
  std::string key;
  for (const std::string& word : recipe) key += std::to_string(word.size()) + ":" + word + " ";
  return key;
}

void create_entry_folder(const fs::path& entry) {
  std::error_code error;
  fs::create_directories(entry.parent_path(), error);
  if (!error && mkdir(entry.c_str(), S_IRWXU) != 0 && errno != EEXIST) error.assign(errno, std::generic_category());
  if (error) {
    throw std::runtime_error("cannot write to " + entry.parent_path().string() + ": " + error.message() +
                             "; set TAPEFLOW_CACHE_DIR to a folder for compiled scripts");
  }
}

// Locks the entry, and records this as its last use. It retries if another run evicts the entry meanwhile.
void lock_entry(FileLock& lock, const fs::path& entry, FileLock::Mode mode) {
  const fs::path lock_file = entry / "lock";
  do {
    create_entry_folder(entry);
  } while (!lock.acquire(lock_file, mode));
  utimensat(AT_FDCWD, lock_file.c_str(), nullptr, 0);
}

// Removes everything but the lock file, which keeps other runs out during the removal.
void empty_entry(const fs::path& entry) {
  std::error_code ignored;
  for (const auto& item : fs::directory_iterator(entry, ignored)) {
    if (item.path().filename() != "lock") fs::remove_all(item, ignored);
  }
}

std::optional<Artifact> read_if_up_to_date(const fs::path& entry, const std::string& key) {
  std::ifstream manifest(entry / "manifest");
  std::string stored_key;
  size_t file_count = 0;
  manifest >> std::quoted(stored_key) >> file_count;
  if (!manifest || stored_key != key || file_count == 0) return std::nullopt;

  Words files;  // The artifact, then its inputs.
  while (files.size() < file_count) {
    std::string path;
    std::string stored_fingerprint;
    manifest >> std::quoted(path) >> std::quoted(stored_fingerprint);
    if (!manifest || stored_fingerprint != fingerprint(path)) return std::nullopt;
    files.push_back(path);
  }

  std::optional<Lookups> lookups = Lookups::read_if_unchanged(manifest);
  if (!lookups) return std::nullopt;
  return Artifact{.path = files.front(), .inputs = {files.begin() + 1, files.end()}, .lookups = std::move(*lookups)};
}

// `started` is the change time at which the build started.
void write_manifest(const fs::path& entry, const std::string& key, const Artifact& artifact, int64_t started) {
  const Words files = Words{artifact.path} + artifact.inputs;
  std::ofstream manifest(entry / "manifest");
  manifest << std::quoted(key) << '\n' << files.size() << '\n';
  for (const std::string& path : files) {
    const std::string current = fingerprint(path);
    // If an input changed during the build, the compiler may have read its old content. The artifact is then used for
    // this run only.
    const std::optional<int64_t> changed = change_time(path);
    const bool settled = path == artifact.path || (changed && *changed <= started);
    manifest << std::quoted(path) << ' ' << std::quoted(settled ? current : kUnsettledFingerprint) << '\n';
  }
  artifact.lookups.write(manifest, started);
}

// Drops repeated inputs, and those inside the cache, such as the precompiled header. Evicting that header must not
// make the scripts that were compiled with it stale.
void prune_dependencies(Artifact& artifact) {
  Words& inputs = artifact.inputs;
  std::erase_if(inputs, [](const std::string& path) { return path.find(kEntrySuffix) != std::string::npos; });
  artifact.lookups.forget_folders_with(kEntrySuffix);
  std::sort(inputs.begin(), inputs.end());
  inputs.erase(std::unique(inputs.begin(), inputs.end()), inputs.end());
}

uintmax_t bytes_under(const fs::path& folder) {
  uintmax_t bytes = 0;
  std::error_code vanished;  // Another run may be removing the folder.
  const fs::recursive_directory_iterator end;
  for (fs::recursive_directory_iterator item(folder, vanished); !vanished && item != end; item.increment(vanished)) {
    struct stat status {};
    if (lstat(item->path().c_str(), &status) == 0) bytes += static_cast<uintmax_t>(status.st_size);
  }
  return bytes;
}

std::vector<fs::path> entries_newest_first(const fs::path& cache) {
  std::vector<std::pair<int64_t, fs::path>> by_last_use;
  for (const fs::directory_entry& item : fs::directory_iterator(cache)) {
    if (item.path().extension() != kEntrySuffix) continue;
    const int64_t last_use = change_time(item.path() / "lock").value_or(0);
    by_last_use.emplace_back(last_use, item.path());
  }
  std::sort(by_last_use.rbegin(), by_last_use.rend());

  std::vector<fs::path> entries;
  for (const auto& [last_use, entry] : by_last_use) entries.push_back(entry);
  return entries;
}

// Removes the entry unless a run is using it, and returns whether it did.
bool try_to_remove(const fs::path& entry) {
  FileLock lock;
  if (!lock.acquire(entry / "lock", FileLock::Mode::exclusive_if_free)) return false;
  empty_entry(entry);
  unlink((entry / "lock").c_str());
  rmdir(entry.c_str());
  return true;
}

// Removes all entries but the most recently used ones that fit in `limit` bytes, and those that a run is using.
void evict(const fs::path& cache, uintmax_t limit) {
  uintmax_t kept = 0;
  for (const fs::path& entry : entries_newest_first(cache)) {
    const uintmax_t bytes = bytes_under(entry);
    const bool fits = kept + bytes <= limit;
    if (fits || !try_to_remove(entry)) kept += bytes;
  }
}

}  // namespace

CacheEntry::CacheEntry(const Words& recipe, const std::function<Artifact(const std::string& folder)>& build) {
  const std::string key = key_of(recipe);
  const fs::path entry = cache_folder() / (std::to_string(std::hash<std::string>{}(key)) + kEntrySuffix);
  const uintmax_t limit = byte_limit();

  // Runs that find the artifact share the lock. A run that does not find it looks again under the exclusive lock, so
  // that of several such runs only the first builds it.
  for (const FileLock::Mode mode : {FileLock::Mode::shared, FileLock::Mode::exclusive}) {
    lock_entry(lock_, entry, mode);
    if (std::optional<Artifact> found = read_if_up_to_date(entry, key)) {
      artifact_ = std::move(*found);
      lock_.share();
      return;
    }
  }

  // Each process builds in a folder of its own, since the compiler of a run that was killed may still be writing.
  empty_entry(entry);
  const fs::path folder = entry / std::to_string(getpid());
  fs::create_directory(folder);
  const int64_t started = change_time(folder).value_or(0);
  artifact_ = build(folder);
  prune_dependencies(artifact_);
  write_manifest(entry, key, artifact_, started);

  lock_.share();
  evict(entry.parent_path(), limit);
}

}  // namespace tapeflow::toolchain
