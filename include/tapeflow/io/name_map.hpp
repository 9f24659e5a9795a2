// What a file holds, by name.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace tapeflow::io {

/// Throws an Error that says that `name` is not among `names`, and lists those that are most like it.
[[noreturn]] void fail_unknown_name(const std::string& name, const std::vector<std::string>& names);

/// A `std::map` from names, whose `at` throws a `tf::Error` with the nearest names if it lacks one.
template <class Value>
class NameMap : public std::map<std::string, Value> {
  using Map = std::map<std::string, Value>;

 public:
  /// As a `std::map`, or from one.
  using Map::Map;
  NameMap() = default;
  NameMap(Map map) : Map(std::move(map)) {}

  /// The value with that name.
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
