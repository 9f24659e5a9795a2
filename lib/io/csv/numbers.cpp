#include "lib/io/csv/numbers.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "lib/io/csv/syntax.hpp"

namespace tapeflow::io {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr size_t kGroupDigits = 3;

constexpr std::string_view kMinusSign = "\u2212";
constexpr std::string_view kNarrowNoBreakSpace = "\u202f";
constexpr std::string_view kThinSpace = "\u2009";
constexpr std::string_view kCurlyApostrophe = "\u2019";

size_t leading_digits(std::string_view text) { return std::min(text.find_first_not_of(kDigits), text.size()); }

// Reads all of `text` in C's syntax.
std::optional<double> read_plain(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

// The thousands mark with which `text` starts, or an empty view.
std::string_view leading_thousands_mark(std::string_view text, char decimal_mark, SpacedThousands spaced) {
  const std::string_view point_or_comma = decimal_mark == '.' ? "," : ".";
  const std::string_view marks[] = {point_or_comma, kNoBreakSpace, kNarrowNoBreakSpace,
                                    kThinSpace,     "'",           kCurlyApostrophe};
  for (const std::string_view mark : marks) {
    if (text.starts_with(mark)) return mark;
  }
  if (spaced == SpacedThousands::accept && text.starts_with(' ')) return " ";
  return "";
}

// Removes the integer part from `text`, and returns its digits without their thousands marks. Returns nothing if the
// marks are misplaced.
std::optional<std::string> take_integer_part(std::string_view& text, char decimal_mark, SpacedThousands spaced) {
  std::string digits(text.substr(0, leading_digits(text)));
  text.remove_prefix(digits.size());
  const bool may_be_first_group = !digits.empty() && digits.size() <= kGroupDigits && digits[0] != '0';
  if (!may_be_first_group) return digits;

  const std::string_view mark = leading_thousands_mark(text, decimal_mark, spaced);
  if (mark.empty()) return digits;
  while (text.starts_with(mark) && leading_digits(text.substr(mark.size())) == kGroupDigits) {
    digits += text.substr(mark.size(), kGroupDigits);
    text.remove_prefix(mark.size() + kGroupDigits);
  }

  // Only a fraction may follow the groups. Nobody groups thousands before an exponent, so 1.234e5 has one reading.
  const bool has_exponent = text.find_first_of("eE") != std::string_view::npos;
  if (text.empty() || (text[0] == decimal_mark && !has_exponent)) return digits;
  return std::nullopt;
}

// Rewrites the number in C's syntax, and reads that.
std::optional<double> read_with(std::string_view text, char decimal_mark, SpacedThousands spaced) {
  const bool negative = consume_prefix(text, "-") || consume_prefix(text, kMinusSign);
  if (!negative) consume_prefix(text, "+");
  if (text.starts_with('-')) return std::nullopt;

  const std::optional<std::string> integer_part = take_integer_part(text, decimal_mark, spaced);
  if (!integer_part) return std::nullopt;
  std::string plain = negative ? "-" : "";
  plain += *integer_part;
  if (text.starts_with(decimal_mark)) {
    plain += '.';
    text.remove_prefix(1);
  }

  // from_chars would accept a point that is not the decimal mark, and the parentheses of "nan(abc)".
  if (text.find_first_of(".(") != std::string_view::npos) return std::nullopt;
  plain += text;
  return read_plain(plain);
}

}  // namespace

Readings read_number(std::string_view cell, SpacedThousands spaced) {
  // The fast path. Most cells are in C's syntax, and their point can be a thousands mark only before three digits.
  const size_t point = cell.find('.');
  const bool has_point = point != std::string_view::npos;
  const bool point_may_group = has_point && cell.size() == point + 1 + kGroupDigits;
  const bool may_be_nan_with_payload = cell.ends_with(')');
  if (!point_may_group && !may_be_nan_with_payload) {
    if (const std::optional<double> value = read_plain(cell)) {
      return {.with_point = value, .with_comma = has_point ? std::nullopt : value};
    }
  }
  return {.with_point = read_with(cell, '.', spaced), .with_comma = read_with(cell, ',', spaced)};
}

std::string write_number(double value) {
  if (std::isnan(value)) return "nan";  // A row of empty cells would be skipped when the file is read.
  std::string text = fmt::format("{}", value);
  const bool could_be_thousands = text.find('.') != std::string::npos && read_number(text).with_comma;
  if (could_be_thousands) text += '0';  // 1.234 could mean 1234, but 1.2340 cannot.
  return text;
}

}  // namespace tapeflow::io
