// Turning the names that users chose into C identifiers, so that no name can inject code or clash with another.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>

namespace tapeflow::io {

/// The function that is named after a file, given that file's name without ".c". Throws if there can be none.
std::string function_name_for(std::string_view stem);

/// The identifiers of one exported file.
class CNames {
 public:
  /// Keeps a name from being given out.
  void reserve(std::string name) { taken_.insert(std::move(name)); }

  /// An identifier like `wanted`, or like `fallback` if that has no letters. It differs from all earlier ones, from the
  /// keywords of C and C++, from the macros of the standard headers, and from the names that the printer makes up.
  std::string claim(std::string_view wanted, std::string_view fallback);
  /// The same for a name at file scope, which also differs from those of the C library.
  std::string claim_global(std::string_view wanted, std::string_view fallback);

 private:
  std::set<std::string> taken_;
  std::map<std::string, size_t> last_numbers_;  // The last suffix that each name was given.
};

}  // namespace tapeflow::io
