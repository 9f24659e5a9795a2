#include "lib/io/support/text.hpp"

#include <fmt/format.h>

#include <locale>

namespace tapeflow::io {
namespace {

using Utf8Codec = std::codecvt<char32_t, char8_t, std::mbstate_t>;

const Utf8Codec& utf8_codec() { return std::use_facet<Utf8Codec>(std::locale::classic()); }

}  // namespace

std::string quote(std::string_view text) {
  constexpr size_t kMaxShownBytes = 100;
  const std::string_view shown = text.substr(0, kMaxShownBytes);
  const size_t valid_bytes = valid_utf8_bytes(shown);

  std::string quoted = "'";
  for (size_t i = 0; i < shown.size(); ++i) {
    const auto byte = static_cast<unsigned char>(shown[i]);
    if (is_control_character(byte) || i >= valid_bytes) {
      quoted += fmt::format("\\x{:02x}", byte);
    } else {
      quoted += shown[i];
    }
  }
  if (shown.size() < text.size()) quoted += "...";
  return quoted + "'";
}

size_t valid_utf8_bytes(std::string_view text) {
  const auto* bytes = reinterpret_cast<const char8_t*>(text.data());
  std::mbstate_t state{};
  return utf8_codec().length(state, bytes, bytes + text.size(), text.size());
}

bool is_utf8_text(std::string_view text) {
  return valid_utf8_bytes(text) == text.size() && text.find('\0') == std::string_view::npos;
}

std::optional<std::u32string> decode_utf8(std::string_view text) {
  const auto* bytes = reinterpret_cast<const char8_t*>(text.data());
  std::u32string decoded(text.size(), U' ');  // A code point takes at least one byte.
  std::mbstate_t state{};
  const char8_t* read_end = nullptr;
  char32_t* written_end = nullptr;
  const auto result = utf8_codec().in(state, bytes, bytes + text.size(), read_end, decoded.data(),
                                      decoded.data() + decoded.size(), written_end);
  if (result != Utf8Codec::ok) return std::nullopt;
  decoded.resize(written_end - decoded.data());
  return decoded;
}

std::string lower_case(std::string text) {
  for (char& letter : text) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return text;
}

}  // namespace tapeflow::io
