#include "lib/io/csv/column_reader.hpp"

#include <algorithm>
#include <cmath>

#include "lib/core/errors/fail.hpp"
#include "lib/io/csv/dates.hpp"
#include "lib/io/csv/guess/totals.hpp"
#include "lib/io/csv/syntax.hpp"
#include "lib/io/csv/text_mark.hpp"
#include "lib/io/support/text.hpp"

namespace tapeflow::io {
namespace {

constexpr double kMostCheckedInteger = 1e38;  // It fits in 128 bits.

// Any letter of another script counts, but not the signs from U+0080 to U+00BF and U+2000 to U+2FFF, such as dashes.
bool has_letter(std::string_view cell) {
  return std::any_of(cell.begin(), cell.end(), [](unsigned char byte) {
    const bool starts_other_letter = byte > 0xc2 && byte != 0xe2;
    return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') || starts_other_letter;
  });
}

bool looks_like_date(std::string_view cell) {
  const auto is_mark = [](char letter) { return letter == '-' || letter == '/' || letter == '.' || letter == ' '; };
  const auto digits = std::count_if(cell.begin(), cell.end(), is_digit);
  const bool has_parts =
      std::count_if(cell.begin(), cell.end(), is_mark) >= 2 || cell.find_first_of(":/-", 1) != cell.npos;
  return digits >= 3 && has_parts && is_digit(cell.front());
}

}  // namespace

std::string TableContext::locate(const Cell& cell) const {
  return fmt::format("line {}, column {} ({})", cell.line, cell.column + 1, quote(names[cell.column]));
}

double ColumnReader::read_any(const Record& record) {
  if (index_ >= record.cells.size() || record.cells[index_].empty()) return NAN;
  const std::string_view cell = record.cells[index_];
  if (kind_ == Kind::categories) return categories_.code_of(unmark_text(cell, TablePart::body));
  if (is_missing(cell, context_->options)) {
    keep_if_blank_ = true;
    return NAN;
  }

  if (kind_ == Kind::undecided) {
    if (is_nan_mark(cell) && (converts_text() || !context_->date_format.empty())) {
      keep_if_blank_ = true;
      starts_with_nan_ = true;
      starts_with_nat_ = starts_with_nat_ || cell == "NaT";
      return NAN;
    }
    decide_kind(cell);
    must_read_again_ = (kind_ == Kind::text && starts_with_nan_) || (kind_ == Kind::numbers && starts_with_nat_);
  }
  if (kind_ == Kind::text) return read_text(record);
  if (const std::optional<double> value = read_value(record)) {
    ++mixture_.values;
    return *value;
  }

  if (context_->options.text_columns == TextColumns::refuse) fail_not_value(record.cell_at(index_));
  if (kind_ == Kind::truth_values) mixture_.values = 0;  // "true" and "false" count as words once the column is text.
  kind_of_values_ = kind_;
  kind_ = Kind::text;
  mixture_.first_text = record.cell_at(index_);
  must_read_again_ = true;
  takes_shortcut_ = false;
  return read_text(record);
}

bool ColumnReader::converts_text() const {
  return context_->options.text_columns == TextColumns::refuse || context_->options.convert_text;
}

SpacedThousands ColumnReader::spaced_thousands() const {
  return context_->options.decimal ? SpacedThousands::accept : SpacedThousands::refuse;
}

void ColumnReader::decide_kind(std::string_view cell) {
  if (!context_->date_format.empty() && read_date(cell, context_->date_format)) {
    kind_ = Kind::dates;
    date_formats_ = {context_->date_format};
    starts_with_number_ = may_be_number(cell);
  } else if (read_number(cell, spaced_thousands()).any()) {
    kind_ = Kind::numbers;
    const std::vector<std::string>& missing = context_->options.missing;
    takes_shortcut_ = std::none_of(missing.begin(), missing.end(), may_be_number);
  } else if (converts_text() && read_percentage(cell, spaced_thousands()).any()) {
    kind_ = Kind::percentages;
  } else if (converts_text() && read_truth(cell)) {
    kind_ = Kind::truth_values;
  } else if (converts_text() && is_date(cell)) {
    kind_ = Kind::dates;
    date_formats_ = common_date_formats();
  } else {
    kind_ = Kind::text;
  }
}

// Returns nothing if the cell is not of the column's kind.
std::optional<double> ColumnReader::read_value(const Record& record) {
  const std::string_view cell = record.cells[index_];
  if (kind_ == Kind::numbers) {
    const Readings readings = read_number(cell, spaced_thousands());
    if (!readings.any()) return std::nullopt;
    const double value = choose_reading(readings, record);
    if (!is_below_rounded_integers(value) && std::abs(value) < kMostCheckedInteger) note_large_integer(cell);
    return value;
  }

  if (is_nan_mark(cell)) return NAN;
  if (kind_ == Kind::dates) return read_date_cell(record);
  if (kind_ == Kind::truth_values) return read_truth(cell);
  const Readings readings = read_percentage(cell, spaced_thousands());
  if (!readings.any()) return std::nullopt;
  return choose_reading(readings, record);
}

double ColumnReader::choose_reading(const Readings& readings, const Record& record) {
  DecimalMarkGuess& decimal = context_->decimal;
  if (!decimal.mark()) decimal.observe(readings, record, index_);
  const std::optional<double>& value = decimal.mark() == ',' ? readings.with_comma : readings.with_point;
  if (value) return *value;
  if (context_->decimal_conflict.empty()) {
    context_->decimal_conflict = describe_decimal_conflict(record.cell_at(index_));
  }
  return NAN;
}

std::optional<double> ColumnReader::read_date_cell(const Record& record) {
  const std::string_view cell = record.cells[index_];
  if (date_formats_.size() == 1) return read_date(cell, date_formats_[0]);

  std::vector<std::string> fitting;
  std::optional<double> first_value;
  for (const std::string& format : date_formats_) {
    const std::optional<double> value = read_date(cell, format);
    if (!value) continue;
    fitting.push_back(format);
    if (!first_value) first_value = value;
    if (value != first_value && !doubtful_date_) doubtful_date_ = record.cell_at(index_);
  }
  if (fitting.empty()) return std::nullopt;
  if (doubtful_date_ && fitting[0] != date_formats_[0] && mixture_.values > 0) must_read_again_ = true;
  date_formats_ = std::move(fitting);
  return first_value;
}

double ColumnReader::read_text(const Record& record) {
  const std::string_view cell = record.cells[index_];
  const TextColumns action = context_->options.text_columns;
  if (action == TextColumns::refuse) fail_not_value(record.cell_at(index_));

  const bool is_value = read_number(cell, spaced_thousands()).any() ||
                        (converts_text() && (read_percentage(cell).any() || is_date(cell))) ||
                        (!context_->date_format.empty() && read_date(cell, context_->date_format));
  if (is_value) {
    ++mixture_.values;
  } else {
    if (!mixture_.first_text) {
      mixture_.first_text = record.cell_at(index_);
      // A date that does not exist is a mistake among values, even if there are no others.
      if (converts_text() && has_form_of_date(cell, context_->date_format)) ++mixture_.values;
    }
    if (has_letter(cell)) {
      if (mixture_.words == 0) mixture_.first_word = cell;
      ++mixture_.words;
      mixture_.has_two_words = mixture_.has_two_words || cell != mixture_.first_word;
    }
  }
  if (action == TextColumns::exclude) return NAN;
  return categories_.code_of(unmark_text(cell, TablePart::body));
}

void ColumnReader::note_large_integer(std::string_view cell) {
  const char decimal_mark = context_->decimal.mark().value_or('.');
  __int128_t magnitude = 0;
  for (const char letter : cell) {
    if (letter == decimal_mark || letter == 'e' || letter == 'E') return;
    if (is_digit(letter)) magnitude = 10 * magnitude + (letter - '0');
  }
  const bool is_negative = !is_digit(cell[0]) && cell[0] != '+';
  large_integers_.push_back(is_negative ? -magnitude : magnitude);
}

void ColumnReader::check() {
  if (kind_ == Kind::text && mixture_.values > 0) {
    const bool is_text = mixture_.has_two_words && mixture_.words > mixture_.values;
    if (!is_text) fail_not_value(mixture_.first_text.value_or(Cell{.column = index_}));
  }
  if (kind_ == Kind::dates && date_formats_.size() > 1 && doubtful_date_) {
    fail(
        "{}: {} is a date that reads two ways, as all in its column do; pass {{.date_format = \"{}\"}} or "
        "{{.date_format = \"{}\"}}",
        context_->locate(*doubtful_date_), quote(doubtful_date_->text), date_formats_[0], date_formats_[1]);
  }
  if (kind_ == Kind::numbers) check_large_integers();
}

void ColumnReader::check_large_integers() {
  std::vector<__int128_t> integers = std::exchange(large_integers_, {});
  std::sort(integers.begin(), integers.end());
  const auto merge = [](__int128_t a, __int128_t b) {
    return a != b && static_cast<double>(a) == static_cast<double>(b);
  };
  const auto pair = std::adjacent_find(integers.begin(), integers.end(), merge);
  if (pair == integers.end()) return;
  fail(
      "column {} ({}): float64 would merge the integers {} and {}; name the column in .categorical, which keeps their "
      "digits, or in .exclude",
      index_ + 1, quote(name_), pair[0], pair[1]);
}

void ColumnReader::restart() {
  must_read_again_ = false;
  categories_ = {};
  mixture_ = {};
  large_integers_ = {};
}

std::string ColumnReader::advice_for(const Cell& cell) const {
  constexpr const char* kIfText = "if the column is text, name it in .exclude or .categorical";
  const Record& first_row = context_->first_row;
  if (may_be_number(cell.text) && !read_number(cell.text).any()) {
    return "if its spaces group thousands, pass .decimal; if they separate cells, {.separator = ' '}";
  }
  if (is_label_of_totals(cell.text)) {
    return fmt::format("if the line is a row of totals, pass {{.skip_lines = {{{}}}}}; {}", cell.line, kIfText);
  }
  const size_t space = cell.text.find(' ');
  const bool has_spaced_numbers = space != std::string::npos && read_number(cell.text.substr(0, space)).any() &&
                                  read_number(cell.text.substr(cell.text.rfind(' ') + 1)).any();
  if (has_spaced_numbers && !has_letter(cell.text)) {
    return fmt::format("if spaces separate the cells, pass {{.separator = ' '}}; {}", kIfText);
  }
  if (kind_ == Kind::dates || kind_of_values_ == Kind::dates || looks_like_date(cell.text)) {
    return fmt::format(
        "if it is a date, it must exist and be written like the others, in a common form or that of .date_format, as "
        "in {{.date_format = \"%d/%m/%y\"}}; {}",
        kIfText);
  }
  const bool is_in_first_row = cell.line == first_row.line || first_row.filled_width() == 0;
  if (is_in_first_row && std::none_of(first_row.cells.begin(), first_row.cells.end(), is_value)) {
    return fmt::format(
        "if the line has units, pass {{.skip_lines = {{{0}}}}}, and if it is the real header, {{.first_line = {0}}}; "
        "if it means no value, add it to .missing; {1}",
        cell.line, kIfText);
  }
  return fmt::format("if it means no value, add it to .missing; {}", kIfText);
}

void ColumnReader::fail_not_value(const Cell& cell) const {
  const Kind kind = kind_ == Kind::text ? kind_of_values_ : kind_;
  const char* expected = "a number";
  if (kind == Kind::percentages) expected = "a percentage like those above it";
  if (kind == Kind::truth_values) expected = "true or false like those above it";
  if (kind == Kind::dates) expected = "a date like those above it";
  fail("{}: {} is not {}; {}", context_->locate(cell), quote(cell.text), expected, advice_for(cell));
}

std::string ColumnReader::describe_decimal_conflict(const Cell& cell) const {
  std::string origin = "the option .decimal gives";
  if (const std::optional<Cell>& earlier = context_->decimal.settled_by()) {
    origin = fmt::format("{} on line {} has; use one mark throughout", quote(earlier->text), earlier->line);
  }
  return fmt::format("{}: {} is not a number with the decimal mark '{}', which {}", context_->locate(cell),
                     quote(cell.text), context_->decimal.mark().value_or('.'), origin);
}

}  // namespace tapeflow::io
