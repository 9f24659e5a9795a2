// What the text of one cell means.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tapeflow::io {

/// Those that are recognised unasked. The comma is last, as it may be a decimal mark in a file with any of the others.
inline constexpr std::string_view kSeparators = "\t;|,";

inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

/// Whether it starts like Excel's first line "sep=;".
inline bool declares_separator(std::string_view text) { return text.starts_with("sep=") || text.starts_with("SEP="); }

/// Takes the first line off `text`, and gives it without its end, which is LF, CRLF or CR.
std::string_view take_line(std::string_view& text);

/// Without the spaces around it, no-break ones included.
std::string_view trim(std::string_view text);

/// The number that a cell is under each decimal mark: "1.5" has one reading, "1.234" two, and "abc" none.
struct Readings {
  std::optional<double> with_point;
  std::optional<double> with_comma;

  bool any() const { return with_point || with_comma; }
  std::optional<double> with(char decimal) const { return decimal == '.' ? with_point : with_comma; }
};

/// "1 234" may be two cells of a file with spaces for separators, so it is a number only if `spaces_group`.
Readings read_number(std::string_view cell, bool spaces_group = false);

/// The shortest text that reads back as `value`, whatever else the file holds.
std::string write_number(double value);

/// Where text stands. A name that looks like a number would make the header look like data.
enum class Place { header, body };

/// Puts a spreadsheet's mark for text, an apostrophe, before what would otherwise not be taken for text.
std::string mark_as_text(std::string_view text, Place place);
std::string_view unmark_text(std::string_view cell, Place place);

/// The places of the names that equal `name` or, if there are none, that differ from it only in case.
std::vector<size_t> matching_columns(std::span<const std::string> names, std::string_view name);

/// The one match. Throws if there are more, or none.
size_t find_column(std::span<const std::string> names, std::string_view name);

}  // namespace tapeflow::io
