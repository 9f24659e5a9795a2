// Measuring thousands of entries takes longer than a compilation. So a file keeps a running total, and the entries are
// measured only when that exceeds the limit or is due for a check.
#include "lib/toolchain/eviction.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

#include "lib/toolchain/cache_folder.hpp"
#include "lib/toolchain/file_lock.hpp"
#include "lib/toolchain/file_status.hpp"
#include "lib/toolchain/process.hpp"

namespace tapeflow::toolchain {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kDefaultMegabytes = 512;
constexpr uintmax_t kMegabyte = 1 << 20;
constexpr const char* kTallyName = "tapeflow-tally";

// A full cache is cut to this part of its limit, so that the next builds need not measure it again.
constexpr uintmax_t kPercentKept = 90;

// The running total misses what a killed build leaves behind. So the n entries are measured again after n divided by
// this many builds, which keeps the average cost of a build constant.
constexpr uint64_t kEntriesMeasuredPerBuild = 4;

struct Tally {
  uint64_t bytes = 0;
  uint64_t builds_until_check = 0;
};

struct MeasuredEntry {
  fs::path path;
  int64_t last_use = 0;
  uintmax_t bytes = 0;
};

// A small file takes a whole block, and a compressed or sparse one counts in full.
uintmax_t bytes_of(const fs::path& path) {
  constexpr uintmax_t kBlockBytes = 512;
  struct stat status {};
  if (lstat(path.c_str(), &status) != 0) return 0;
  return std::max<uintmax_t>(status.st_size, status.st_blocks * kBlockBytes);
}

uintmax_t bytes_under(const fs::path& folder) {
  uintmax_t bytes = bytes_of(folder);
  std::error_code vanished;  // Another run may be removing the folder.
  const fs::recursive_directory_iterator end;
  for (fs::recursive_directory_iterator item(folder, vanished); !vanished && item != end; item.increment(vanished)) {
    bytes += bytes_of(item->path());
  }
  return bytes;
}

std::vector<MeasuredEntry> entries_oldest_first(const fs::path& cache) {
  std::vector<MeasuredEntry> entries;
  for (const fs::directory_entry& item : fs::directory_iterator(cache)) {
    const fs::path& path = item.path();
    if (path.extension() != kEntrySuffix || !is_private(path)) continue;
    entries.push_back({.path = path, .last_use = change_time(path / "lock").value_or(0), .bytes = bytes_under(path)});
  }
  std::ranges::sort(entries, {}, &MeasuredEntry::last_use);
  return entries;
}

// Removes the entry unless it is in use, and returns whether it did.
bool try_to_remove(const fs::path& entry) {
  FileLock lock;
  if (!lock.acquire(entry / "lock", FileLock::Mode::exclusive_if_free)) return false;
  remove_entry(entry);
  return true;
}

Tally measure_and_evict(const fs::path& cache, uintmax_t limit) {
  const std::vector<MeasuredEntry> entries = entries_oldest_first(cache);
  uintmax_t bytes = 0;
  for (const MeasuredEntry& entry : entries) bytes += entry.bytes;

  const uintmax_t target = bytes <= limit ? limit : limit / 100 * kPercentKept;
  for (const MeasuredEntry& entry : entries) {
    if (bytes > target && try_to_remove(entry.path)) bytes -= entry.bytes;
  }
  return {.bytes = bytes, .builds_until_check = entries.size() / kEntriesMeasuredPerBuild};
}

// A new or damaged file gives a tally that is due for a check.
Tally read_tally(const Descriptor& file) {
  Tally tally;
  const std::string stored = file.read(sizeof(tally)).value_or("");
  if (stored.size() == sizeof(tally)) std::memcpy(&tally, stored.data(), sizeof(tally));
  return tally;
}

}  // namespace

uintmax_t cache_byte_limit() {
  const std::string text = environment("TAPEFLOW_CACHE_MB");
  if (text.empty()) return kDefaultMegabytes * kMegabyte;
  uint32_t megabytes = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), megabytes);
  if (error != std::errc() || *end != '\0') {
    throw std::runtime_error("TAPEFLOW_CACHE_MB is '" + text + "', not a number of megabytes");
  }
  return megabytes * kMegabyte;
}

void empty_entry(const fs::path& entry) {
  std::error_code ignored;
  for (const auto& item : fs::directory_iterator(entry, ignored)) {
    if (item.path().filename() != "lock") fs::remove_all(item, ignored);
  }
}

void remove_entry(const fs::path& entry) {
  empty_entry(entry);  // The lock file goes last, since it keeps others out.
  unlink((entry / "lock").c_str());
  rmdir(entry.c_str());
}

void make_room_for(const fs::path& entry, uintmax_t limit) {
  const fs::path cache = entry.parent_path();
  FileLock lock;
  if (!lock.acquire(cache / kTallyName, FileLock::Mode::exclusive)) return;  // The user is deleting the cache.

  Tally tally = read_tally(lock.file());
  tally.bytes += bytes_under(entry);
  if (tally.bytes > limit || tally.builds_until_check == 0) {
    tally = measure_and_evict(cache, limit);
  } else {
    --tally.builds_until_check;
  }
  if (!lock.file().write({reinterpret_cast<const char*>(&tally), sizeof(tally)})) {
    throw_errno("cannot write", cache / kTallyName);
  }
}

}  // namespace tapeflow::toolchain
