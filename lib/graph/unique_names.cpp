#include "lib/graph/unique_names.hpp"

#include "lib/core/errors/fail.hpp"

namespace tapeflow {
namespace {

// std::tolower would make the names depend on the locale.
std::string in_lower_case(std::string text) {
  for (char& c : text) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return text;
}

}  // namespace

std::string UniqueNames::claim(std::string_view scope, std::string_view name) {
  if (name.empty()) fail("a node or a name scope cannot have an empty name");
  std::string full_name = scope.empty() ? std::string(name) : std::string(scope) + "/" + std::string(name);
  const std::string key = in_lower_case(full_name);
  const auto [entry, is_free] = next_suffix_.try_emplace(key, 1);
  if (is_free) return full_name;

  int& next_suffix = entry->second;  // Unlike the iterator, this stays valid when the map grows.
  while (true) {
    const std::string suffix = "_" + std::to_string(next_suffix);
    ++next_suffix;
    const bool is_free_with_suffix = next_suffix_.try_emplace(key + suffix, 1).second;
    if (is_free_with_suffix) return full_name + suffix;
  }
}

}  // namespace tapeflow
