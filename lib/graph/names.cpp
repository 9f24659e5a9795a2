#include "lib/graph/names.hpp"

#include <algorithm>

#include "lib/core/errors/fail.hpp"

namespace tapeflow {

std::string Names::claim(std::string_view scope, std::string_view name) {
  if (name.empty()) fail("a node or a name scope cannot have an empty name");
  std::string full = scope.empty() ? std::string(name) : std::string(scope) + "/" + std::string(name);
  std::string key = full;
  std::transform(key.begin(), key.end(), key.begin(), [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; });
  int& uses = uses_[key];
  if (uses++ == 0) return full;
  for (;; ++uses) {
    const std::string suffix = "_" + std::to_string(uses - 1);
    if (uses_.emplace(key + suffix, 1).second) return full + suffix;
  }
}

}  // namespace tapeflow
