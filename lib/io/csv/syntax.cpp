#include "lib/io/csv/syntax.hpp"

#include <algorithm>

namespace tapeflow::io {

locale_t c_locale() {
  static const locale_t locale = newlocale(LC_ALL_MASK, "C", nullptr);
  return locale;
}

bool consume_prefix(std::string_view& text, std::string_view prefix) {
  const bool found = text.starts_with(prefix);
  if (found) text.remove_prefix(prefix.size());
  return found;
}

std::string_view take_line(std::string_view& text) {
  const auto ends_line = [](char letter) { return letter == '\n' || letter == '\r'; };
  const std::string_view line(text.begin(), std::find_if(text.begin(), text.end(), ends_line));
  text.remove_prefix(line.size());
  consume_prefix(text, "\r");
  consume_prefix(text, "\n");
  return line;
}

std::string_view trim_ends(std::string_view text) {
  size_t previous_size = 0;
  while (text.size() != previous_size) {
    previous_size = text.size();
    for (const std::string_view space : {std::string_view(" "), std::string_view("\t"), kNoBreakSpace}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

}  // namespace tapeflow::io
