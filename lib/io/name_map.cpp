#include "tapeflow/io/name_map.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "lib/core/errors/fail.hpp"
#include "lib/io/support/text.hpp"

namespace tapeflow::io {
namespace {

constexpr size_t kNamesListed = 3;
// The names in a file may have any length, and the edit distance takes quadratic time.
constexpr size_t kMaxComparedBytes = 256;

// The Levenshtein distance: how many letters must be inserted, deleted or replaced.
size_t edit_distance(std::string_view from, std::string_view to) {
  // row[i] is the distance from the letters of `from` seen so far to the first i letters of `to`.
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0];
    ++row[0];
    for (size_t i = 0; i < to.size(); ++i) {
      const size_t replaced = diagonal + (letter == to[i] ? 0 : 1);
      const size_t inserted = row[i] + 1;
      const size_t deleted = row[i + 1] + 1;
      diagonal = row[i + 1];
      row[i + 1] = std::min({replaced, inserted, deleted});
    }
  }
  return row.back();
}

// The edit distance, except that a missing or extra prefix, such as "transformer.", counts as one mistake.
size_t mistakes_between(std::string_view asked, std::string_view known) {
  const bool differ_by_prefix = !asked.empty() && !known.empty() && (known.ends_with(asked) || asked.ends_with(known));
  if (differ_by_prefix) return 1;
  return edit_distance(asked.substr(0, kMaxComparedBytes), known.substr(0, kMaxComparedBytes));
}

}  // namespace

void fail_unknown_name(const std::string& name, const std::vector<std::string>& names) {
  if (names.empty()) fail("nothing is named {}: there are no names at all", quote(name));

  std::vector<std::pair<size_t, std::string_view>> ranked;
  ranked.reserve(names.size());
  for (const std::string& known : names) ranked.emplace_back(mistakes_between(name, known), known);
  std::sort(ranked.begin(), ranked.end());

  std::vector<std::string> nearest;
  for (size_t i = 0; i < std::min(ranked.size(), kNamesListed); ++i) nearest.push_back(quote(ranked[i].second));
  const std::string listed = fmt::format("{}", fmt::join(nearest, ", "));
  fail("nothing is named {}; the nearest {} {}", quote(name), nearest.size() == 1 ? "name is" : "names are", listed);
}

}  // namespace tapeflow::io
