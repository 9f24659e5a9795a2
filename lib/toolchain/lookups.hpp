// The paths at which a compiler or linker may have searched for a file. Its output is stale once a file appears at one
// of them, or disappears, as when a new header shadows the one that was included.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace tapeflow::toolchain {

class Lookups {
 public:
  /// Adds a lookup of each name in `folder`. A name may have folders of its own, as in "sys/types.h".
  void add(const std::string& folder, const std::set<std::string>& names);
  /// Drops the lookups in every folder whose path contains `text`.
  void forget_folders_with(std::string_view text);

  /// Writes the lookups, each with whether it finds a file now. `started` is the change time of the build's start.
  void write(std::ostream& manifest, int64_t started) const;
  /// Reads what `write` wrote. Returns nothing if any lookup now has another outcome.
  static std::optional<Lookups> read_if_unchanged(std::istream& manifest);

 private:
  // There are thousands of lookups, so they are grouped by folder, and only those in a folder that has changed are
  // repeated. A folder's names are kept in one string, each followed by a slash, which no name can contain.
  std::map<std::string, std::string> names_by_folder_;
};

}  // namespace tapeflow::toolchain
