// The names of a graph's nodes and scopes, unique as TensorFlow makes them.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

namespace tapeflow {

class Names {
 public:
  /// `scope/name`, with `_1`, `_2` added if it was taken before in any letter case.
  std::string claim(std::string_view scope, std::string_view name);

 private:
  std::unordered_map<std::string, int> uses_;
};

}  // namespace tapeflow
