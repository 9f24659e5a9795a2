// An entry of the cache is a folder that is named after the hash of its recipe. It holds:
//   lock       Locked while the entry is in use. Its change time is the time of the last use.
//   manifest   The recipe, the artifact's checksum, the fingerprints of the artifact and its inputs, and the lookups.
//   XXXXXX/    The folder, with a random name, in which the artifact was built.
#include "lib/toolchain/cache.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <iomanip>
#include <locale>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <system_error>

#include "lib/toolchain/cache_folder.hpp"
#include "lib/toolchain/eviction.hpp"
#include "lib/toolchain/file_status.hpp"

namespace tapeflow::toolchain {
namespace {

namespace fs = std::filesystem;

// Each word follows its length, so that no two recipes have the same key.
std::string key_of(const Words& recipe) {
  std::string key;
  for (const std::string& word : recipe) key.append(" " + std::to_string(word.size()) + ":").append(word);
  return key;
}

size_t hash_of(const std::string& text) { return std::hash<std::string>{}(text); }

// After a power cut a file can have its size and its times, but not its content.
size_t checksum(const std::string& path) { return hash_of(read_file(path).value_or("")); }

// Locks the entry, and records this as its last use. It retries if another run evicts the entry meanwhile.
void lock_entry(FileLock& lock, const fs::path& entry, FileLock::Mode mode) {
  const fs::path lock_file = entry / "lock";
  do {
    if (mkdir(entry.c_str(), S_IRWXU) != 0 && errno != EEXIST) throw_errno("cannot write to", entry.parent_path());
    require_private(entry);
  } while (!lock.acquire(lock_file, mode));
  utimensat(AT_FDCWD, lock_file.c_str(), nullptr, 0);
}

// The files beside an artifact count too, since a precompiled header is one of them.
bool is_private_build(const fs::path& folder) {
  if (!is_private(folder)) return false;
  const auto is_private_item = [](const fs::directory_entry& item) { return is_private(item.path()); };
  return std::all_of(fs::directory_iterator(folder), fs::directory_iterator(), is_private_item);
}

// The compiler's files have the permissions that the umask leaves. Nobody else can reach them yet, in a private folder.
void make_build_private(const fs::path& folder) {
  for (const fs::directory_entry& item : fs::directory_iterator(folder)) {
    fs::permissions(item, fs::perms::group_write | fs::perms::others_write, fs::perm_options::remove);
  }
}

std::optional<Artifact> read_if_up_to_date(const fs::path& entry, const std::string& key) {
  if (!is_private(entry / "manifest")) return std::nullopt;
  const std::string text = read_file(entry / "manifest").value_or("");
  if (!text.starts_with(key) || text[key.size()] != '\n') return std::nullopt;

  std::istringstream manifest(text.substr(key.size()));
  manifest.imbue(std::locale::classic());
  size_t stored_checksum = 0;
  size_t file_count = 0;
  manifest >> stored_checksum >> file_count;
  if (!manifest || file_count == 0) return std::nullopt;

  Words files;  // The artifact, then its inputs.
  while (files.size() < file_count) {
    std::string path;
    std::string stored_fingerprint;
    manifest >> std::quoted(path) >> std::quoted(stored_fingerprint);
    if (!manifest || stored_fingerprint != fingerprint(path)) return std::nullopt;
    files.push_back(path);
  }

  // The manifest of a cache that was copied names a file in the original, which has not been checked.
  const fs::path folder = fs::path(files.front()).parent_path();
  if (folder.parent_path() != entry || !is_private_build(folder)) return std::nullopt;
  if (checksum(files.front()) != stored_checksum) return std::nullopt;

  std::optional<Lookups> lookups = Lookups::read_if_unchanged(manifest);
  if (!lookups) return std::nullopt;
  return Artifact{.path = files.front(), .inputs = {files.begin() + 1, files.end()}, .lookups = std::move(*lookups)};
}

// `started` is the change time at which the build started.
void write_manifest(const fs::path& entry, const std::string& key, const Artifact& artifact, int64_t started) {
  const Words files = Words{artifact.path} + artifact.inputs;
  std::ostringstream manifest;
  manifest.imbue(std::locale::classic());  // The program's own locale may group digits.
  manifest << key << '\n' << checksum(artifact.path) << ' ' << files.size() << '\n';
  for (const std::string& path : files) {
    const std::string current = fingerprint(path);
    // If an input changed during the build, the compiler may have read its old content. The artifact is then used for
    // this run only.
    const std::optional<int64_t> changed = change_time(path);
    const bool settled = path == artifact.path || (changed && *changed <= started);
    manifest << std::quoted(path) << ' ' << std::quoted(settled ? current : kUnsettledFingerprint) << '\n';
  }
  artifact.lookups.write(manifest, started);
  write_file(entry / "manifest", manifest.view());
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

// The caller holds the exclusive lock.
Artifact build_entry(const fs::path& entry, const std::string& key, const CacheEntry::Build& build) {
  // Each build has a new folder. The compiler of a run that was killed may still be writing to the last one, and
  // dlopen takes a path that it has loaded before for the same file.
  empty_entry(entry);
  std::string folder = entry / "XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) throw_errno("cannot write to", entry);
  const int64_t started = change_time(folder).value_or(0);

  Artifact artifact = build(folder);
  make_build_private(folder);
  prune_dependencies(artifact);
  write_manifest(entry, key, artifact, started);
  return artifact;
}

}  // namespace

CacheEntry::CacheEntry(const Words& recipe, const Build& build) {
  try {
    find_or_build(key_of(recipe), build);
  } catch (const std::system_error& error) {
    throw std::runtime_error(std::string(error.what()) + "; " + kChooseAnotherFolder);
  }
}

void CacheEntry::find_or_build(const std::string& key, const Build& build) {
  const fs::path entry = fs::path(trusted_cache_folder()) / (std::to_string(hash_of(key)) + kEntrySuffix);
  const uintmax_t limit = cache_byte_limit();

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

  try {
    artifact_ = build_entry(entry, key, build);
  } catch (...) {
    remove_entry(entry);
    throw;
  }
  lock_.share();
  make_room_for(entry, limit);
}

}  // namespace tapeflow::toolchain
