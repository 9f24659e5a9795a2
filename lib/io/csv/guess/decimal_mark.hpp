// Guessing whether a file's decimal mark is the point or the comma.
#pragma once

#include <optional>

#include "lib/io/csv/numbers.hpp"
#include "lib/io/csv/records.hpp"

namespace tapeflow::io {

/// A file has one decimal mark. Unless an option gives it, the first number with only one reading, such as "1,5",
/// settles it. That number may be anywhere, so the guess follows the whole file and not just a sample.
class DecimalMarkGuess {
 public:
  /// `given` is the mark from the options, if any. The table has `width` columns.
  DecimalMarkGuess(std::optional<char> given, char separator, size_t width);

  /// Takes note of the cell in `column` of `record`, which has at least one reading.
  void observe(const Readings& readings, const Record& record, size_t column);

  /// The mark, once it is known.
  std::optional<char> mark() const { return mark_; }
  /// The cell that settled the mark, if a cell did.
  const std::optional<Cell>& settled_by() const { return settled_by_; }
  /// The first cell whose value is in doubt because the mark is still unknown, or null. If the file ends with no such
  /// cell and no known mark, the mark is the point.
  const Cell* doubtful_cell() const;
  /// Whether the mark turned out to be the comma after a cell like "1.234" had been read with a point.
  bool changes_earlier_cells() const { return mark_ == ',' && has_ambiguous_cell_; }

 private:
  std::optional<char> mark_;
  bool assumes_point_;
  bool has_ambiguous_cell_ = false;
  std::optional<Cell> settled_by_;
  std::optional<Cell> first_ambiguous_;
};

}  // namespace tapeflow::io
