#include "lib/io/csv/guess/totals.hpp"

#include <algorithm>
#include <cmath>

#include "lib/io/support/text.hpp"

namespace tapeflow::io {
namespace {

constexpr double kLabelledTolerance = 0.01;  // The rows may be rounded, and their total not.
constexpr double kExactTolerance = 1e-9;
// With no label, fewer than these add up by chance too often.
constexpr size_t kLeastTerms = 3;
constexpr size_t kLeastColumns = 2;

struct Sum {
  double value = 0;
  size_t terms = 0;  // Those that are neither missing nor 0.

  bool is_near(double total, double tolerance) const {
    return terms > 0 && std::isfinite(total) && std::abs(total - value) < tolerance * std::abs(total);
  }
};

// The sum of each column over all rows but one.
std::vector<Sum> sums_without(const Values<double>& cells, size_t width, size_t left_out_row) {
  std::vector<Sum> sums(width);
  for (size_t row = 0; row < cells.size() / width; ++row) {
    if (row == left_out_row) continue;
    for (size_t column = 0; column < width; ++column) {
      const double value = cells[row * width + column];
      if (std::isnan(value)) continue;
      sums[column].value += value;
      sums[column].terms += value != 0 ? 1 : 0;
    }
  }
  return sums;
}

}  // namespace

bool is_label_of_totals(std::string_view cell) {
  if (cell.empty() || std::string_view("TtSsGgAa").find(cell[0]) == std::string_view::npos) return false;
  const std::string label = lower_case(std::string(cell.substr(0, cell.find(':'))));
  constexpr std::string_view kLabels[] = {"total", "totals", "totale", "totaal", "grand total",
                                          "sum",   "summe",  "gesamt", "all"};
  return label.starts_with("total ") || std::find(std::begin(kLabels), std::end(kLabels), label) != std::end(kLabels);
}

void TotalsGuess::observe(const Record& record) {
  const auto label = std::find_if(record.cells.begin(), record.cells.end(), [](auto cell) { return !cell.empty(); });
  if (label != record.cells.end() && is_label_of_totals(*label)) {
    ++labels_;
    labelled_row_ = rows_;
    labelled_line_ = record.line;
  }
  last_lacks_first_cell_ = record.cells[0].empty();
  if (last_lacks_first_cell_) ++rows_without_first_cell_;
  last_line_ = record.line;
  ++rows_;
}

std::optional<int64_t> TotalsGuess::line_of_totals(const Tensor& values, std::span<const size_t> columns) const {
  if (rows_ < 2 || columns.empty()) return std::nullopt;
  const Values<double> cells = values.values<double>();
  const size_t width = cells.size() / rows_;

  if (labels_ == 1) {
    const std::vector<Sum> sums = sums_without(cells, width, labelled_row_);
    for (const size_t column : columns) {
      if (sums[column].terms < std::min<size_t>(2, rows_ - 1)) continue;
      if (sums[column].is_near(cells[labelled_row_ * width + column], kLabelledTolerance)) return labelled_line_;
    }
  }

  const std::vector<Sum> sums = sums_without(cells, width, rows_ - 1);
  // An empty cell where every other row has its name is a label of sorts.
  const bool stands_out = last_lacks_first_cell_ && rows_without_first_cell_ == 1;
  size_t summed_columns = 0;
  for (const size_t column : columns) {
    const double last = cells[(rows_ - 1) * width + column];
    if (std::isnan(last) || (last == 0 && sums[column].terms == 0)) continue;
    if (!sums[column].is_near(last, kExactTolerance)) return std::nullopt;
    if (sums[column].terms >= (stands_out ? 2 : kLeastTerms)) ++summed_columns;
  }
  if (summed_columns < (stands_out ? 1 : kLeastColumns)) return std::nullopt;
  return last_line_;
}

}  // namespace tapeflow::io
