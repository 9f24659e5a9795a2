#include "lib/io/csv/guess/totals.hpp"

#include <algorithm>
#include <cmath>

#include "lib/io/support/text.hpp"

namespace tapeflow::io {
namespace {

constexpr std::string_view kLabels[] = {"total", "totals", "totale",         "totaal",      "grand total", "sum",
                                        "summe", "gesamt", "gesamtergebnis", "gesamtsumme", "all"};

constexpr double kLabelledTolerance = 0.01;  // The rows may be rounded, and their total not.
constexpr double kExactTolerance = 1e-9;
// With no label, fewer than these add up by chance too often.
constexpr size_t kLeastTerms = 3;
constexpr double kLeastTellingSum = 100;  // Of whole numbers.

struct Sum {
  double value = 0;
  double magnitude = 0;  // The sum of the absolute values.
  double weighted = 0;   // The sum of each term times the number of its row.
  size_t terms = 0;      // Those that are neither missing nor 0.

  bool is_near(double total, double tolerance) const {
    return terms > 0 && std::isfinite(total) && std::isfinite(magnitude) &&
           std::abs(total - value) < tolerance * std::abs(total) + kExactTolerance * magnitude;
  }
  // If one column is a multiple of another, its sum is no further evidence.
  bool is_multiple_of(const Sum& other) const {
    return std::abs(std::abs(weighted) / magnitude - std::abs(other.weighted) / other.magnitude) < kExactTolerance;
  }
};

bool has_fraction(const Values<double>& cells, size_t width, size_t column) {
  for (size_t i = column; i < cells.size(); i += width) {
    if (cells[i] > std::floor(cells[i])) return true;
  }
  return false;
}

// The sum of a column over all rows but one. One column nearly always shows that a row is no total.
Sum sum_without(const Values<double>& cells, size_t width, size_t column, size_t left_out_row) {
  Sum sum;
  for (size_t row = 0; row < cells.size() / width; ++row) {
    const double value = cells[row * width + column];
    if (row == left_out_row || std::isnan(value)) continue;
    sum.value += value;
    sum.magnitude += std::abs(value);
    sum.weighted += value * static_cast<double>(row + 1);
    sum.terms += value != 0 ? 1 : 0;
  }
  return sum;
}

}  // namespace

bool is_label_of_totals(std::string_view cell) {
  // This runs for every row, and two letters rule out nearly all.
  if (cell.size() < 2) return false;
  const auto lower = [](char letter) { return letter | ('a' - 'A'); };
  const auto starts_alike = [&](std::string_view label) {
    return lower(cell[0]) == label[0] && lower(cell[1]) == label[1];
  };
  if (std::none_of(std::begin(kLabels), std::end(kLabels), starts_alike)) return false;
  const std::string label = lower_case(std::string(cell.substr(0, cell.find_first_of(":("))));
  return label.starts_with("total ") || std::find(std::begin(kLabels), std::end(kLabels), label) != std::end(kLabels);
}

void TotalsGuess::observe(const Record& record) {
  if (rows_ == 0) {
    const auto is_text = [](std::string_view cell) { return !cell.empty() && !is_value(cell); };
    const auto text = std::find_if(record.cells.begin(), record.cells.end(), is_text);
    if (text != record.cells.end()) text_column_ = text - record.cells.begin();
  }
  const auto label = std::find_if(record.cells.begin(), record.cells.end(), [](auto cell) { return !cell.empty(); });
  const bool has_later_label =
      text_column_ > 0U && *text_column_ < record.cells.size() && is_label_of_totals(record.cells[*text_column_]);
  if (has_later_label || (label != record.cells.end() && is_label_of_totals(*label))) {
    ++labels_;
    labelled_row_ = rows_;
    labelled_line_ = record.line;
  }
  last_lacks_first_cell_ = record.cells[0].empty();
  if (last_lacks_first_cell_) ++rows_without_first_cell_;
  last_line_ = record.line;
  ++rows_;
}

void TotalsGuess::observe_rows_of_numbers(size_t count, int64_t last_line) {
  last_lacks_first_cell_ = false;
  last_line_ = last_line;
  rows_ += count;
}

std::optional<int64_t> TotalsGuess::line_of_totals(const Tensor& values, std::span<const size_t> columns) const {
  if (rows_ < 2 || columns.empty()) return std::nullopt;
  const Values<double> cells = values.values<double>();
  const size_t width = cells.size() / rows_;

  if (labels_ == 1 || labelled_line_ == last_line_) {
    for (const size_t column : columns) {
      const Sum sum = sum_without(cells, width, column, labelled_row_);
      if (sum.terms < 2) continue;
      if (sum.is_near(cells[labelled_row_ * width + column], kLabelledTolerance)) return labelled_line_;
    }
  }
  if (last_row_has_all_sums(cells, columns)) return last_line_;
  return std::nullopt;
}

bool TotalsGuess::last_row_has_all_sums(const Values<double>& cells, std::span<const size_t> columns) const {
  const size_t width = cells.size() / rows_;
  // An empty cell where every other row has its name is a label of sorts.
  const bool stands_out = last_lacks_first_cell_ && rows_without_first_cell_ == 1;
  bool is_telling = false;
  std::optional<Sum> first_long_sum;
  for (const size_t column : columns) {
    const Sum sum = sum_without(cells, width, column, rows_ - 1);
    const double last = cells[(rows_ - 1) * width + column];
    if (std::isnan(last) || (last == 0 && sum.terms == 0)) continue;
    if (!sum.is_near(last, 0)) return false;

    if (labelled_line_ == last_line_) is_telling = true;
    // Among numbers, that cell may just be a missing value, and small counts often add up by chance.
    if (stands_out && sum.terms >= 2 &&
        (text_column_ == 0U || std::abs(last) >= kLeastTellingSum || has_fraction(cells, width, column))) {
      is_telling = true;
    }
    if (sum.terms < kLeastTerms) continue;
    if (!first_long_sum) first_long_sum = sum;
    if (!sum.is_multiple_of(*first_long_sum)) is_telling = true;
  }
  return is_telling;
}

}  // namespace tapeflow::io
