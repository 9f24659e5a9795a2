// Guessing whether a row of a table is the total of the others.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "lib/io/csv/records.hpp"

namespace tapeflow::io {

/// Whether the cell is a label such as "Total" or "Sum", in either case.
bool is_label_of_totals(std::string_view cell);

/// A label alone is no proof, since a firm may be called Total, and so the sums are checked as well.
class TotalsGuess {
 public:
  /// Takes note of the next row.
  void observe(const Record& record);
  /// Takes note of the next rows, which start with a number and have no text. They are not the first.
  void observe_rows_of_numbers(size_t count, int64_t last_line);

  /// The line of a row of totals, given the table's values and the indices of its columns of numbers. It is the only
  /// row or the last row with a label of totals, if it has the sum of some column; or else the last row, if it has the
  /// sums of all.
  std::optional<int64_t> line_of_totals(const Tensor& values, std::span<const size_t> columns) const;
  /// The lines of rows of subtotals. They have labels, and in some column most of them have the sum of the rows from
  /// the label before, or else of those up to the next.
  std::vector<int64_t> lines_of_subtotals(const Tensor& values, std::span<const size_t> columns) const;

 private:
  enum class Side { above, below };
  struct Place {
    size_t row;
    int64_t line;
  };

  std::vector<int64_t> subtotals_in(const Values<double>& cells, size_t column, Side side) const;
  bool last_row_has_all_sums(const Values<double>& cells, std::span<const size_t> columns) const;

  std::vector<size_t> text_columns_;  // Going by the first row.
  std::vector<Place> subtotal_labels_;
  size_t rows_ = 0;
  int64_t last_line_ = 0;
  size_t rows_without_first_cell_ = 0;
  bool last_lacks_first_cell_ = false;
  size_t labels_ = 0;  // Where there are many, "Total" is one of a column's categories.
  size_t labelled_row_ = 0;
  int64_t labelled_line_ = 0;
};

}  // namespace tapeflow::io
