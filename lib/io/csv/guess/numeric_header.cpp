#include "lib/io/csv/guess/numeric_header.hpp"

#include <algorithm>
#include <cmath>

#include "lib/io/csv/numbers.hpp"

namespace tapeflow::io {
namespace {

using Numbers = std::vector<double>;

// A row with fewer numbers than these is too often evenly spaced, or increasing, by chance.
constexpr size_t kLeastEvenlySpaced = 4;
constexpr size_t kLeastIncreasing = 8;

constexpr double kSpacingTolerance = 1e-3;  // As a share of the spacing, since a scale's names may be rounded.
constexpr double kFirstYear = 1800;
constexpr double kLastYear = 2200;

// Returns NaN for a cell that is not a number. NaN fails every comparison, and so breaks each pattern below.
double number_in(std::string_view cell) {
  const Readings readings = read_number(cell);
  return readings.with_point.value_or(readings.with_comma.value_or(NAN));
}

Numbers row_of(const Record& record, size_t first_column) {
  Numbers numbers;
  for (size_t i = first_column; i < record.cells.size(); ++i) numbers.push_back(number_in(record.cells[i]));
  return numbers;
}

Numbers column_of(std::span<const Record> rows, size_t column) {
  Numbers numbers;
  for (const Record& row : rows) numbers.push_back(column < row.cells.size() ? number_in(row.cells[column]) : NAN);
  return numbers;
}

bool counts_from_zero(const Numbers& numbers) {
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (numbers[i] != static_cast<double>(i)) return false;
  }
  return !numbers.empty();
}

bool is_increasing(const Numbers& numbers) {
  const auto out_of_order = [](double a, double b) { return !(a < b); };
  return std::adjacent_find(numbers.begin(), numbers.end(), out_of_order) == numbers.end();
}

bool is_evenly_spaced(const Numbers& numbers) {
  if (numbers.size() < 3) return false;
  const double spacing = numbers[1] - numbers[0];
  const auto uneven = [&](double a, double b) {
    return !(std::abs(b - a - spacing) < kSpacingTolerance * std::abs(spacing));
  };
  return std::adjacent_find(numbers.begin(), numbers.end(), uneven) == numbers.end();
}

bool are_years(const Numbers& numbers) {
  const auto is_year = [](double number) {
    return number >= kFirstYear && number <= kLastYear && number == std::floor(number);
  };
  return std::all_of(numbers.begin(), numbers.end(), is_year);
}

bool has_fraction(const Numbers& numbers) {
  return std::any_of(numbers.begin(), numbers.end(), [](double number) { return number > std::floor(number); });
}

// pandas writes its row index as a first column with no name. Either that or the other columns' names count from 0.
bool has_pandas_index(std::span<const Record> rows) {
  const auto lacks_first_cell = [](const Record& row) { return row.cells[0].empty(); };
  if (!lacks_first_cell(rows[0]) || std::any_of(rows.begin() + 1, rows.end(), lacks_first_cell)) return false;
  if (counts_from_zero(column_of(rows.subspan(1), 0))) return true;
  const Numbers names = row_of(rows[0], 1);
  // A mere `,0` above whole numbers is as likely to be a row with a missing value.
  return counts_from_zero(names) &&
         (names.size() > 1 || !may_be_number(rows[1].cells[0]) || has_fraction(column_of(rows, 1)));
}

// A first row of `0,1` needs more evidence than a longer one, since it also starts many lists of integer pairs and many
// tables of a function at evenly spaced arguments. So it counts as names only if the table is neither.
bool has_two_pandas_names(std::span<const Record> rows) {
  const Numbers left = column_of(rows, 0);
  return has_fraction(left) && has_fraction(column_of(rows, 1)) && !is_evenly_spaced(left);
}

}  // namespace

bool starts_with_numeric_names(std::span<const Record> rows) {
  if (rows.size() < 2 || rows[0].cells.size() < 2) return false;
  if (has_pandas_index(rows)) return true;

  const size_t first_column = may_be_number(rows[0].cells[0]) || may_be_number(rows[1].cells[0]) ? 0 : 1;
  const Numbers first = row_of(rows[0], first_column);
  const Numbers second = row_of(rows[1], first_column);
  if (!is_increasing(first)) return false;
  if (are_years(first)) return !are_years(second);
  if (counts_from_zero(first)) {
    if (first.size() <= 2) return first_column == 0 && has_two_pandas_names(rows);
    return !is_evenly_spaced(second);
  }
  if (first.size() >= kLeastEvenlySpaced && is_evenly_spaced(first)) return !is_evenly_spaced(second);
  return first.size() >= kLeastIncreasing && !is_increasing(second);
}

}  // namespace tapeflow::io
