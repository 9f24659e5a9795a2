// An entry is a folder named after the hash of its recipe. It holds `lock`, whose time is that of the last use;
// `manifest`, which lists the recipe, the product, the inputs and the lookups; and the folder in which the product was
// made.
#include "lib/cli/run/cache.hpp"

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

#include "lib/cli/run/file_status.hpp"

namespace tapeflow::cli {
namespace {

namespace fs = std::filesystem;

// The folder may be one that the user keeps other things in, and only names that end so are ever removed.
constexpr const char* kEntrySuffix = ".tapeflow-entry";
constexpr uintmax_t kDefaultMegabytes = 512;

fs::path cache_folder() {
  if (const auto chosen = environment("TAPEFLOW_CACHE_DIR"); !chosen.empty()) return fs::absolute(chosen);
  if (const auto caches = environment("XDG_CACHE_HOME"); !caches.empty()) return fs::absolute(caches) / "tapeflow";
  if (const auto home = environment("HOME"); !home.empty()) return fs::absolute(home) / ".cache/tapeflow";
  throw std::runtime_error("HOME is not set; set TAPEFLOW_CACHE_DIR to a folder for compiled scripts");
}

uintmax_t byte_limit() {
  const std::string text = environment("TAPEFLOW_CACHE_MB");
  if (text.empty()) return kDefaultMegabytes << 20U;
  uint32_t megabytes = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), megabytes);
  if (error != std::errc() || *end != '\0')
    throw std::runtime_error("TAPEFLOW_CACHE_MB is '" + text + "', not a number of megabytes");
  return uintmax_t{megabytes} << 20U;
}

void lock_entry(FileLock& lock, const fs::path& entry, FileLock::Mode mode) {
  do {
    std::error_code error;
    fs::create_directories(entry.parent_path(), error);
    if (!error && mkdir(entry.c_str(), S_IRWXU) != 0 && errno != EEXIST) error.assign(errno, std::generic_category());
    if (error) {
      throw std::runtime_error("cannot write to " + entry.parent_path().string() + ": " + error.message() +
                               "; set TAPEFLOW_CACHE_DIR to a folder for compiled scripts");
    }
  } while (!lock.acquire(entry / "lock", mode));
}

// Leaves the lock, so that no other run enters while the rest goes.
void empty_entry(const fs::path& entry) {
  std::error_code ignored;
  for (const auto& item : fs::directory_iterator(entry, ignored)) {
    if (item.path().filename() != "lock") fs::remove_all(item, ignored);
  }
}

std::optional<Made> read_if_current(const fs::path& entry, const std::string& recipe) {
  std::ifstream manifest(entry / "manifest");
  std::string stored_recipe;
  size_t count = 0;
  if (!(manifest >> std::quoted(stored_recipe) >> count) || stored_recipe != recipe || count == 0) return std::nullopt;
  Words files;
  while (files.size() < count) {
    std::string path;
    std::string stored;
    if (!(manifest >> std::quoted(path) >> std::quoted(stored)) || stored != fingerprint(path)) return std::nullopt;
    files.push_back(path);
  }
  std::optional<Lookups> lookups = Lookups::read_if_unchanged(manifest);
  if (!lookups) return std::nullopt;
  return Made{.product = files.front(), .inputs = {files.begin() + 1, files.end()}, .lookups = std::move(*lookups)};
}

void write_manifest(const fs::path& entry, const std::string& recipe, const Made& made, int64_t started) {
  std::ofstream manifest(entry / "manifest");
  manifest << std::quoted(recipe) << '\n' << made.inputs.size() + 1 << '\n';
  for (const auto& path : Words{made.product} + made.inputs) {
    const std::string current = fingerprint(path);
    // The compiler may have read a file before it was saved again. Such a product serves this one run.
    const auto changed = change_time(path);
    const bool settled = path == made.product || (changed && *changed <= started);
    manifest << std::quoted(path) << ' ' << std::quoted(settled ? current : "unsettled") << '\n';
  }
  made.lookups.write(manifest, started);
}

uintmax_t bytes_under(const fs::path& folder) {
  uintmax_t bytes = 0;
  std::error_code vanished;
  for (fs::recursive_directory_iterator item(folder, vanished), end; !vanished && item != end;
       item.increment(vanished)) {
    struct stat status {};
    if (lstat(item->path().c_str(), &status) == 0) bytes += static_cast<uintmax_t>(status.st_size);
  }
  return bytes;
}

// Keeps the most recently used entries that fit in `limit`, and those that a run is using.
void evict(const fs::path& cache, uintmax_t limit) {
  std::vector<std::pair<int64_t, fs::path>> entries;
  for (const auto& item : fs::directory_iterator(cache)) {
    if (item.path().extension() == kEntrySuffix)
      entries.emplace_back(change_time(item.path() / "lock").value_or(0), item);
  }
  std::sort(entries.rbegin(), entries.rend());
  uintmax_t kept = 0;
  for (const auto& [last_use, entry] : entries) {
    const uintmax_t bytes = bytes_under(entry);
    FileLock lock;
    if (kept + bytes <= limit || !lock.acquire(entry / "lock", FileLock::Mode::kExclusiveIfFree)) {
      kept += bytes;
      continue;
    }
    empty_entry(entry);
    unlink((entry / "lock").c_str());
    rmdir(entry.c_str());
  }
}

}  // namespace

CacheEntry::CacheEntry(const Words& recipe, const std::function<Made(const std::string& folder)>& make) {
  std::string key;
  for (const auto& word : recipe) key += std::to_string(word.size()) + ":" + word + " ";
  const fs::path entry = cache_folder() / (std::to_string(std::hash<std::string>{}(key)) + kEntrySuffix);
  const uintmax_t limit = byte_limit();

  // Runs that find the product share the lock. Of several that do not, one makes it and the others then find it.
  for (const auto mode : {FileLock::Mode::kShared, FileLock::Mode::kExclusive}) {
    lock_entry(lock_, entry, mode);
    utimensat(AT_FDCWD, (entry / "lock").c_str(), nullptr, 0);
    if (auto found = read_if_current(entry, key)) {
      made_ = std::move(*found);
      lock_.share();
      return;
    }
  }

  // A folder for each process, since the compiler of a run that was killed may still be writing.
  empty_entry(entry);
  const fs::path folder = entry / std::to_string(getpid());
  fs::create_directory(folder);
  const int64_t started = change_time(folder).value_or(0);
  made_ = make(folder);
  std::erase_if(made_.inputs, [&](const std::string& path) { return path.find(kEntrySuffix) != std::string::npos; });
  made_.lookups.forget_folders_with(kEntrySuffix);
  std::sort(made_.inputs.begin(), made_.inputs.end());
  made_.inputs.erase(std::unique(made_.inputs.begin(), made_.inputs.end()), made_.inputs.end());
  write_manifest(entry, key, made_, started);
  lock_.share();
  evict(entry.parent_path(), limit);
}

}  // namespace tapeflow::cli
