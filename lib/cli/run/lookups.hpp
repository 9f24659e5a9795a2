// The paths that a compiler or linker may have tried. Its output is stale once one of them appears or disappears.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace tapeflow::cli {

class Lookups {
 public:
  /// Adds each name in `folder`. A name may have folders of its own, as in "sys/types.h".
  void add(const std::string& folder, const std::set<std::string>& names);
  void forget_folders_with(std::string_view text);

  /// Writes them with what each finds now. `started` is the change time at which the compiler started.
  void write(std::ostream& manifest, int64_t started) const;
  /// Reads what `write` wrote, and gives nothing if a lookup now finds otherwise.
  static std::optional<Lookups> read_if_unchanged(std::istream& manifest);

 private:
  // There are thousands, so they are grouped by folder, and only those in a folder that has changed are tried again.
  // A slash ends each name.
  std::map<std::string, std::string> names_by_folder_;
};

}  // namespace tapeflow::cli
