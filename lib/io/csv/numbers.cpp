#include "lib/io/csv/numbers.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "lib/io/csv/syntax.hpp"
#include "lib/io/support/text.hpp"

namespace tapeflow::io {
namespace {

constexpr size_t kGroupDigits = 3;
constexpr size_t kMaxShortDecimalBytes = 12;

constexpr std::string_view kMinusSign = "\u2212";
constexpr std::string_view kNarrowNoBreakSpace = "\u202f";
constexpr std::string_view kThinSpace = "\u2009";
constexpr std::string_view kCurlyApostrophe = "\u2019";

size_t leading_digits(std::string_view text) {
  return std::find_if_not(text.begin(), text.end(), is_digit) - text.begin();
}

// Reads all of `text` in C's syntax.
std::optional<double> read_plain(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc::invalid_argument || end != text.data() + text.size()) return std::nullopt;
  if (error == std::errc::result_out_of_range) {
    // from_chars does not say whether the number is too large, or too small and so 0.
    value = strtod_l(std::string(text).c_str(), nullptr, c_locale());
    if (std::isinf(value)) return std::nullopt;
  }
  return value;
}

// Reads a short run of digits with at most one decimal mark. The digits form an integer that float64 holds exactly, and
// so does the power of ten, so their quotient is correctly rounded.
double read_short_decimal(std::string_view cell, char decimal_mark) {
  static constexpr double kPowersOfTen[] = {1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12};
  static constexpr double kSigns[] = {1, -1};  // A branch on the sign would often be mispredicted.
  static_assert(std::size(kPowersOfTen) > kMaxShortDecimalBytes);

  const size_t sign_bytes = cell[0] == '-' ? 1 : 0;
  size_t position = sign_bytes;
  int64_t digits = 0;
  const auto take_digits = [&] {
    const size_t start = position;
    for (; position < cell.size() && is_digit(cell[position]); ++position) {
      digits = 10 * digits + (cell[position] - '0');
    }
    return position - start;
  };
  if (take_digits() == 0) return NAN;
  if (position == cell.size()) return kSigns[sign_bytes] * static_cast<double>(digits);
  if (cell[position] != decimal_mark) return NAN;
  ++position;
  const size_t decimals = take_digits();
  if (position != cell.size()) return NAN;
  return kSigns[sign_bytes] * static_cast<double>(digits) / kPowersOfTen[decimals];
}

// Rules out most text and dates at a glance.
bool is_plainly_no_number(std::string_view cell) {
  if (cell.empty()) return true;
  const bool starts_with_letter = cell[0] >= 'A' && cell[0] <= 'z';
  if (starts_with_letter) return cell[0] != 'i' && cell[0] != 'I' && cell[0] != 'n' && cell[0] != 'N';
  const size_t digits = leading_digits(cell);
  return digits > 0 && digits < cell.size() && (cell[digits] == '-' || cell[digits] == '/' || cell[digits] == ':');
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

// Rewrites the number in C's syntax, with `exponent` after it, and reads that.
std::optional<double> read_with(std::string_view text, char decimal_mark, SpacedThousands spaced,
                                std::string_view exponent = "") {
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
  plain += exponent;
  return read_plain(plain);
}

}  // namespace

double read_simple_number(std::string_view cell, char decimal_mark) {
  if (cell.empty()) return NAN;
  if (cell.size() <= kMaxShortDecimalBytes) {
    const double value = read_short_decimal(cell, decimal_mark);
    if (!std::isnan(value)) return value;
  }
  if (decimal_mark != '.') return NAN;
  double value = 0;
  const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), value);
  return error == std::errc() && end == cell.data() + cell.size() ? value : NAN;
}

Readings read_number(std::string_view cell, SpacedThousands spaced) {
  if (is_plainly_no_number(cell)) return {};
  // Most of the rest are in C's syntax, and their point can be a thousands mark only before three digits.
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

Readings read_percentage(std::string_view cell, SpacedThousands spaced) {
  if (!cell.ends_with('%')) return {};
  cell = trim(cell.substr(0, cell.size() - 1));
  if (cell.ends_with(kNarrowNoBreakSpace)) cell.remove_suffix(kNarrowNoBreakSpace.size());
  // Dividing by 100 would round twice, so that 7.3% might differ from 0.073.
  if (cell.find_first_of("eE") == std::string_view::npos) {
    return {.with_point = read_with(cell, '.', spaced, "e-2"), .with_comma = read_with(cell, ',', spaced, "e-2")};
  }
  Readings readings = read_number(cell, spaced);
  if (readings.with_point) *readings.with_point /= 100;
  if (readings.with_comma) *readings.with_comma /= 100;
  return readings;
}

std::optional<double> read_truth(std::string_view cell) {
  if (cell.size() > std::string_view("false").size()) return std::nullopt;
  const std::string word = lower_case(std::string(cell));
  if (word == "true") return 1;
  if (word == "false") return 0;
  return std::nullopt;
}

std::string write_number(double value) {
  if (std::isnan(value)) return "nan";  // A row of empty cells would be skipped when the file is read.
  std::string text = fmt::format("{}", value);
  const bool could_be_thousands = text.find('.') != std::string::npos && read_number(text).with_comma;
  if (could_be_thousands) text += '0';  // 1.234 could mean 1234, but 1.2340 cannot.
  return text;
}

}  // namespace tapeflow::io
