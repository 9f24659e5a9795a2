// The characters that have a meaning in a CSV file, for both the reader and the writer.
#pragma once

#include <algorithm>
#include <clocale>
#include <string_view>

namespace tapeflow::io {

/// The separators that the reader can guess and the writer accepts. Of two that fit a file equally well, the earlier
/// wins. So the comma is last: in a file with any of the others, it may be the decimal mark.
inline constexpr std::string_view kSeparators = "\t;|,";

inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
inline constexpr std::string_view kNoBreakSpace = "\u00a0";

/// Whether `text` starts like the line "sep=;", with which a file declares its separator to Excel.
inline bool declares_separator(std::string_view text) { return text.starts_with("sep=") || text.starts_with("SEP="); }

/// The locale in which C's functions read numbers and dates, whichever one the program has set.
locale_t c_locale();

inline bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

inline bool has_only_digits(std::string_view text) {
  return !text.empty() && std::all_of(text.begin(), text.end(), is_digit);
}

/// Removes `prefix` from `text` if it is there, and returns whether it was.
bool consume_prefix(std::string_view& text, std::string_view prefix);

/// Removes the first line from `text`, and returns it without its ending, which is LF, CRLF or CR.
std::string_view take_line(std::string_view& text);

/// `trim` without its shortcut.
std::string_view trim_ends(std::string_view text);

/// Strips spaces, tabs and no-break spaces from both ends.
inline std::string_view trim(std::string_view text) {
  const auto is_visible_ascii = [](char letter) { return static_cast<signed char>(letter) > ' '; };
  if (text.empty() || (is_visible_ascii(text.front()) && is_visible_ascii(text.back()))) return text;
  return trim_ends(text);
}

}  // namespace tapeflow::io
