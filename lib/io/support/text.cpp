#include "lib/io/support/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <locale>

namespace tapeflow::io {

std::string quote(std::string_view text) {
  constexpr size_t kMaxShown = 100;
  std::string shown = "'";
  const size_t readable = utf8_length(text.substr(0, kMaxShown));
  for (size_t i = 0; i < std::min(text.size(), kMaxShown); ++i) {
    const auto code = static_cast<unsigned char>(text[i]);
    shown += code < 0x20 || code == 0x7f || i >= readable ? fmt::format("\\x{:02x}", code) : std::string(1, text[i]);
  }
  return shown + (text.size() > kMaxShown ? "...'" : "'");
}

size_t utf8_length(std::string_view text) {
  const auto& decoder = std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  const auto* begin = reinterpret_cast<const char8_t*>(text.data());
  std::mbstate_t state{};
  return decoder.length(state, begin, begin + text.size(), text.size());
}

std::string lower_case(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

}  // namespace tapeflow::io
