// Picking pieces out of the text that a progress bar or a plot wrote.
#pragma once

#include <string>
#include <vector>

using Texts = std::vector<std::string>;

/// Each piece of `text` that stands between `before` and `after`.
inline Texts texts_between(const std::string& text, const std::string& before, const std::string& after) {
  Texts found;
  for (size_t at = text.find(before); at != std::string::npos; at = text.find(before, at)) {
    at += before.size();
    found.push_back(text.substr(at, text.find(after, at) - at));
  }
  return found;
}

inline bool has(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }
