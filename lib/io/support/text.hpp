// Helpers for text that comes from a file, and so may hold any bytes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tapeflow::io {

/// Whether the byte is an ASCII control character, whatever the locale.
inline bool is_control_character(unsigned char byte) { return byte < ' ' || byte == '\x7f'; }

/// Prepares text for an error message: puts it in quotes, shortens it, and escapes control characters and bad UTF-8.
std::string quote(std::string_view text);

/// The length in bytes of the longest prefix of `text` that is valid UTF-8. The text must be shorter than 2 GiB.
size_t valid_utf8_bytes(std::string_view text);

/// Whether `text` is valid UTF-8 with no null byte.
bool is_utf8_text(std::string_view text);

/// The code points of `text`, or nothing if it is not valid UTF-8.
std::optional<std::u32string> decode_utf8(std::string_view text);

/// Converts the letters A to Z to lower case, whatever the locale.
std::string lower_case(std::string text);

}  // namespace tapeflow::io
