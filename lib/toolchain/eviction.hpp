// Removing entries from the cache, so that it stays within its limit.
#pragma once

#include <cstdint>
#include <filesystem>

namespace tapeflow::toolchain {

/// Only folders with this suffix are removed, because the user may keep other things in the cache's folder.
inline constexpr const char* kEntrySuffix = ".tapeflow-entry";

/// The limit that TAPEFLOW_CACHE_MB sets, in bytes.
uintmax_t cache_byte_limit();

/// Removes all of an entry but its lock file. The caller holds the exclusive lock.
void empty_entry(const std::filesystem::path& entry);

/// Removes all of an entry. The caller holds the exclusive lock.
void remove_entry(const std::filesystem::path& entry);

/// Counts an entry that was just built. If the cache then exceeds `limit` bytes, removes the least recently used
/// entries that are not in use.
void make_room_for(const std::filesystem::path& entry, uintmax_t limit);

}  // namespace tapeflow::toolchain
