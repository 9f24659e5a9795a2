#include "lib/io/csv/guess/totals.hpp"

#include <algorithm>
#include <cmath>

#include "lib/io/support/text.hpp"

namespace tapeflow::io {
namespace {

constexpr std::string_view kLabels[] = {"total", "totals", "totale",         "totaal",      "grand total", "sum",
                                        "summe", "gesamt", "gesamtergebnis", "gesamtsumme", "all"};
constexpr std::string_view kWordsOfSubtotals[] = {"total", "totals", "totale", "subtotal", "summe", "ergebnis"};

constexpr double kLabelledTolerance = 0.01;  // The rows may be rounded, and their total not.
constexpr double kExactTolerance = 1e-9;
// With no label, fewer than these add up by chance too often.
constexpr size_t kLeastTerms = 3;
constexpr double kLeastConvincingSum = 100;  // A smaller sum of whole numbers often matches by chance.

// Lower-cases an ASCII letter without a call. It turns no other byte into a letter.
constexpr auto lower = [](char letter) { return letter | ('a' - 'A'); };

struct Sum {
  double value = 0;
  double magnitude = 0;  // The sum of the absolute values.
  double weighted = 0;   // The sum of each term times the number of its row.
  size_t terms = 0;      // Those that are neither missing nor 0.

  void add(double term, size_t row) {
    if (std::isnan(term)) return;
    value += term;
    magnitude += std::abs(term);
    weighted += term * static_cast<double>(row + 1);
    terms += term != 0 ? 1 : 0;
  }
  bool is_near(double total, double tolerance) const {
    return terms > 0 && std::isfinite(total) && std::isfinite(magnitude) &&
           std::abs(total - value) < tolerance * std::abs(total) + kExactTolerance * magnitude;
  }
  // If one column is a multiple of another, its sum is no further evidence.
  bool is_multiple_of(const Sum& other) const {
    return std::abs(std::abs(weighted) / magnitude - std::abs(other.weighted) / other.magnitude) < kExactTolerance;
  }
};

bool column_has_fraction(const Values<double>& cells, size_t width, size_t column) {
  for (size_t i = column; i < cells.size(); i += width) {
    if (cells[i] > std::floor(cells[i])) return true;
  }
  return false;
}

// The sum of a column over all rows but one. One column nearly always shows that a row is no total.
Sum sum_without(const Values<double>& cells, size_t width, size_t column, size_t left_out_row) {
  Sum sum;
  for (size_t row = 0; row < cells.size() / width; ++row) {
    if (row != left_out_row) sum.add(cells[row * width + column], row);
  }
  return sum;
}

// Such as "Total East", "East Total" and "Zwischensumme", but not "Summer". This runs for every cell of text, so it
// makes no copy.
bool has_word_of_subtotals(std::string_view cell) {
  if (cell.ends_with(':')) cell.remove_suffix(1);
  if (cell.empty()) return false;
  const auto is_word = [&](std::string_view part, std::string_view word) {
    return std::ranges::equal(part, word, {}, lower);
  };
  const auto has_letter_at = [&](size_t position) {
    return position < cell.size() && lower(cell[position]) >= 'a' && lower(cell[position]) <= 'z';
  };
  const int first = lower(cell.front());
  const int last = lower(cell.back());
#pragma GCC unroll 4
  for (const std::string_view word : kWordsOfSubtotals) {
    if (first == word.front() && is_word(cell.substr(0, word.size()), word) && !has_letter_at(word.size())) return true;
    if (last == word.back() && cell.size() > word.size() && is_word(cell.substr(cell.size() - word.size()), word)) {
      return true;
    }
  }
  return false;
}

}  // namespace

bool is_label_of_totals(std::string_view cell) {
  // This runs for every row, and two letters rule out nearly all.
  if (cell.size() < 2) return false;
  const auto starts_alike = [&](std::string_view label) {
    return lower(cell[0]) == label[0] && lower(cell[1]) == label[1];
  };
  if (std::none_of(std::begin(kLabels), std::end(kLabels), starts_alike)) return false;
  const std::string label = lower_case(std::string(cell.substr(0, cell.find_first_of(":("))));
  return label.starts_with("total ") || std::find(std::begin(kLabels), std::end(kLabels), label) != std::end(kLabels);
}

void TotalsGuess::observe(const Record& record) {
  if (rows_ == 0) {
    for (size_t i = 0; i < record.cells.size(); ++i) {
      if (!record.cells[i].empty() && !is_value(record.cells[i])) text_columns_.push_back(i);
    }
  }
  const auto label = std::find_if(record.cells.begin(), record.cells.end(), [](auto cell) { return !cell.empty(); });
  const bool has_later_label =
      !text_columns_.empty() && text_columns_[0] > 0 && is_label_of_totals(record.cells[text_columns_[0]]);
  const bool has_label = has_later_label || (label != record.cells.end() && is_label_of_totals(*label));
  const auto names_subtotal = [&](size_t column) { return has_word_of_subtotals(record.cells[column]); };
  if (has_label || std::ranges::any_of(text_columns_, names_subtotal)) subtotal_labels_.push_back({rows_, record.line});
  if (has_label) {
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

std::vector<int64_t> TotalsGuess::lines_of_subtotals(const Tensor& values, std::span<const size_t> columns) const {
  for (const size_t column : columns) {
    for (const Side side : {Side::above, Side::below}) {
      std::vector<int64_t> lines = subtotals_in(values.values<double>(), column, side);
      if (!lines.empty()) return lines;
    }
  }
  return {};
}

std::vector<int64_t> TotalsGuess::subtotals_in(const Values<double>& cells, size_t column, Side side) const {
  const size_t width = cells.size() / std::max<size_t>(rows_, 1);
  const std::vector<Place>& labels = subtotal_labels_;
  std::vector<int64_t> lines;
  size_t matches = 0;
  size_t misses = 0;
  bool has_large_sum = false;
  for (size_t i = 0; i < labels.size(); ++i) {
    const size_t after_previous = i > 0 ? labels[i - 1].row + 1 : 0;
    const size_t next = i + 1 < labels.size() ? labels[i + 1].row : rows_;
    const size_t first = side == Side::above ? after_previous : labels[i].row + 1;
    const size_t end = side == Side::above ? labels[i].row : next;
    Sum sum;
    for (size_t row = first; row < end; ++row) sum.add(cells[row * width + column], row);

    const bool is_near = sum.is_near(cells[labels[i].row * width + column], kLabelledTolerance);
    if (is_near) lines.push_back(labels[i].line);
    if (is_near && sum.magnitude >= kLeastConvincingSum) has_large_sum = true;
    if (sum.terms < 2) continue;  // A single term may equal the labelled row by chance.
    if (is_near) {
      ++matches;
    } else {
      ++misses;
    }
  }
  if (matches <= misses || 2 * lines.size() < labels.size()) return {};
  // Small counts often add up by chance, as the numbers of the rows 1, 2 and 3 do.
  if (lines.size() == 1 && !has_large_sum && !column_has_fraction(cells, width, column)) return {};
  return lines;
}

bool TotalsGuess::last_row_has_all_sums(const Values<double>& cells, std::span<const size_t> columns) const {
  const size_t width = cells.size() / rows_;
  // An empty cell where every other row has its name counts as a label.
  const bool stands_out = last_lacks_first_cell_ && rows_without_first_cell_ == 1;
  const bool starts_with_text = !text_columns_.empty() && text_columns_[0] == 0;
  bool is_convincing = false;
  std::optional<Sum> first_long_sum;
  for (const size_t column : columns) {
    const Sum sum = sum_without(cells, width, column, rows_ - 1);
    const double last = cells[(rows_ - 1) * width + column];
    if (std::isnan(last) || (last == 0 && sum.terms == 0)) continue;
    if (!sum.is_near(last, 0)) return false;

    if (labelled_line_ == last_line_) is_convincing = true;
    // Among numbers, that cell may just be a missing value, and small counts often add up by chance.
    if (stands_out && sum.terms >= 2 &&
        (starts_with_text || std::abs(last) >= kLeastConvincingSum || column_has_fraction(cells, width, column))) {
      is_convincing = true;
    }
    if (sum.terms < kLeastTerms) continue;
    if (!first_long_sum) first_long_sum = sum;
    if (!sum.is_multiple_of(*first_long_sum)) is_convincing = true;
  }
  return is_convincing;
}

}  // namespace tapeflow::io
