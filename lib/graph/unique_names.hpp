// The names of a graph's nodes and scopes, made unique in the way that TensorFlow does it.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

namespace tapeflow {

class UniqueNames {
 public:
  /// Gives `scope/name`. If that is taken, in any letter case, it adds the next free suffix of `_1`, `_2` and so on.
  std::string claim(std::string_view scope, std::string_view name);

 private:
  std::unordered_map<std::string, int> next_suffix_;  // Has an entry for each name that is taken, in lower case.
};

}  // namespace tapeflow
