// NameMap, a map from names that suggests the nearest ones for a mistyped name.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace tapeflow::io {

/// Throws an Error that says that `name` is not among `names`, and lists the names that are most similar.
[[noreturn]] void fail_unknown_name(const std::string& name, const std::vector<std::string>& names);

/// A `std::map` with string keys. For an unknown name, `at` throws a `tf::Error` that lists the nearest names.
template <class Value>
class NameMap : public std::map<std::string, Value> {
  using Map = std::map<std::string, Value>;

 public:
  /// It has the constructors of `std::map`, and converts from one.
  using Map::Map;
  NameMap() = default;
  NameMap(Map map) : Map(std::move(map)) {}

  /// Returns the value with that name. Throws if there is none.
  const Value& at(const std::string& name) const {
    require(name);
    return Map::at(name);
  }
  Value& at(const std::string& name) {
    require(name);
    return Map::at(name);
  }

 private:
  void require(const std::string& name) const {
    if (this->contains(name)) return;
    std::vector<std::string> names;
    names.reserve(this->size());
    for (const auto& item : *this) names.push_back(item.first);
    fail_unknown_name(name, names);
  }
};

}  // namespace tapeflow::io
#pragma GCC visibility pop
