#include "lib/io/csv/cells.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "lib/core/errors/fail.hpp"
#include "lib/io/support/text.hpp"
#include "tapeflow/io/csv.hpp"

namespace tapeflow::io {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kNoBreakSpace = "\u00a0";

bool remove_prefix(std::string_view& text, std::string_view prefix) {
  const bool found = text.starts_with(prefix);
  if (found) text.remove_prefix(prefix.size());
  return found;
}

bool remove_suffix(std::string_view& text, std::string_view suffix) {
  const bool found = text.ends_with(suffix);
  if (found) text.remove_suffix(suffix.size());
  return found;
}

size_t leading_digits(std::string_view text) { return std::min(text.find_first_not_of(kDigits), text.size()); }

std::optional<double> read_plain(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return {};
  return value;
}

// Moves the digits before the decimal mark to the result, without the marks between groups of three.
std::string take_whole_part(std::string_view& text, char decimal, bool spaces_group) {
  std::string digits(text.substr(0, leading_digits(text)));
  text.remove_prefix(digits.size());
  if (digits.empty() || digits.size() > 3 || digits[0] == '0') return digits;

  const std::string_view marks[] = {decimal == '.' ? "," : ".", kNoBreakSpace, "\u202f", "\u2009", "'", "\u2019", " "};
  for (const std::string_view mark : marks) {
    if (!text.starts_with(mark) || (mark == " " && !spaces_group)) continue;
    while (text.starts_with(mark) && leading_digits(text.substr(mark.size())) == 3) {
      digits += text.substr(mark.size(), 3);
      text.remove_prefix(mark.size() + 3);
    }
    // Nobody groups the thousands of 1.234e5.
    return text.empty() || (text[0] == decimal && text.find_first_of("eE") == std::string_view::npos) ? digits : "?";
  }
  return digits;
}

std::optional<double> read_with(std::string_view text, char decimal, bool spaces_group) {
  const bool negative = remove_prefix(text, "-") || remove_prefix(text, "\u2212");
  if (!negative) remove_prefix(text, "+");
  if (text.starts_with('-')) return {};
  std::string plain = (negative ? "-" : "") + take_whole_part(text, decimal, spaces_group);
  if (text.starts_with(decimal)) {
    plain += '.';
    text.remove_prefix(1);
  }
  if (text.find_first_of(".(") != std::string_view::npos) return {};  // from_chars would read them, as in nan(abc).
  return read_plain(plain.append(text));
}

// Whether a reader would take it for a value, or at the start of the file for something other than a cell.
bool is_mistakable_name(std::string_view name) {
  const std::vector<std::string> missing = CsvOptions().missing;
  return read_number(name, /*spaces_group=*/true).any() || std::count(missing.begin(), missing.end(), name) > 0 ||
         name.starts_with('#') || name.starts_with(kByteOrderMark) || declares_separator(name);
}

bool needs_mark(std::string_view text, Place place) {
  text = trim(text.substr(std::min(text.find_first_not_of('\''), text.size())));
  if (place == Place::header && is_mistakable_name(text)) return true;
  return text.find_first_of("=+-@\r\n") == 0 && !read_number(text).any();
}

}  // namespace

std::string_view take_line(std::string_view& text) {
  const auto ends_line = [](char letter) { return letter == '\n' || letter == '\r'; };
  const std::string_view line(text.begin(), std::find_if(text.begin(), text.end(), ends_line));
  text.remove_prefix(line.size());
  remove_prefix(text, "\r");
  remove_prefix(text, "\n");
  return line;
}

std::string_view trim(std::string_view text) {
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : {std::string_view(" "), std::string_view("\t"), kNoBreakSpace}) {
      remove_prefix(text, space);
      remove_suffix(text, space);
    }
  }
  return text;
}

Readings read_number(std::string_view cell, bool spaces_group) {
  // Most cells are plain, and have a second reading only if three digits follow the point.
  const size_t point = cell.find('.');
  if (!cell.ends_with(')') && (point == std::string_view::npos || cell.size() - point != 4)) {
    if (const auto value = read_plain(cell)) return {value, point == std::string_view::npos ? value : std::nullopt};
  }
  return {read_with(cell, '.', spaces_group), read_with(cell, ',', spaces_group)};
}

std::string write_number(double value) {
  if (std::isnan(value)) return "nan";  // Not an empty cell, or a row of them would read as an empty row.
  const std::string text = fmt::format("{}", value);
  const bool could_be_thousands = text.find('.') != std::string::npos && read_number(text).with_comma;
  return could_be_thousands ? text + '0' : text;
}

std::string mark_as_text(std::string_view text, Place place) {
  return (needs_mark(text, place) ? "'" : "") + std::string(text);
}

std::string_view unmark_text(std::string_view cell, Place place) {
  return cell.substr(cell.starts_with('\'') && needs_mark(cell, place) ? 1 : 0);
}

std::vector<size_t> matching_columns(std::span<const std::string> names, std::string_view name) {
  const std::string lowered = lower_case(std::string(name));
  std::vector<size_t> equal;
  std::vector<size_t> alike;
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] == name) equal.push_back(i);
    if (lower_case(names[i]) == lowered) alike.push_back(i);
  }
  return equal.empty() ? alike : equal;
}

size_t find_column(std::span<const std::string> names, std::string_view name) {
  constexpr size_t kMaxListed = 30;
  const std::vector<size_t> matches = matching_columns(names, name);
  if (matches.size() == 1) return matches[0];
  if (!matches.empty()) fail("columns {} and {} are both called {}", matches[0] + 1, matches[1] + 1, quote(name));
  std::string listed;
  for (size_t i = 0; i < std::min(names.size(), kMaxListed); ++i) listed += (i == 0 ? "" : ", ") + quote(names[i]);
  fail("there is no column {} among {}{}", quote(name), listed, names.size() > kMaxListed ? ", ..." : "");
}

}  // namespace tapeflow::io
