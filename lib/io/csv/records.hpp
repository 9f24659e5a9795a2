// Splitting the text of a file into rows of cells.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lib/io/csv/lines.hpp"
#include "tapeflow/io/csv.hpp"

namespace tapeflow::io {

/// A copy of a cell and its position, kept for an error message.
struct Cell {
  int64_t line = 0;   // Counted from 1.
  size_t column = 0;  // Counted from 0.
  std::string text = {};
};

/// One row, with its cells unquoted and trimmed. It spans several lines if a quoted cell does.
struct Record {
  int64_t line = 0;  // The line on which it starts, counted from 1.
  std::vector<std::string_view> cells = {};
  char separator = ',';
  bool starts_with_quote = false;
  size_t indent = 0;                                // The spaces and tabs before its first cell.
  bool is_like_prose = false;                       // It starts with "# ", and has a space after a comma or semicolon.
  bool is_aligned = false;                          // It was split at runs of spaces.
  std::shared_ptr<const std::string> storage = {};  // What the cells view, in a record from `kept`.

  /// A copy that stays valid after the next record is read.
  Record kept() const;
  /// The number of cells, not counting empty ones at the end.
  size_t filled_width() const;
  /// Whether any cell may be a number.
  bool has_number() const;
  /// Whether any cell is a value, as `is_value` has it.
  bool has_value() const;
  /// Whether the first cell starts with '#'.
  bool starts_with_hash() const { return cells[0].starts_with('#'); }
  /// Whether it starts as most comments do, and as little else does: with "# ", or with '#' and nothing more.
  bool starts_like_comment() const { return cells[0].starts_with("# ") || (cells[0] == "#" && filled_width() == 1); }
  Cell cell_at(size_t column) const { return {.line = line, .column = column, .text = std::string(cells[column])}; }
};

/// Whether the cell stands for a missing value.
inline bool is_missing(std::string_view cell, const CsvOptions& options) {
  if (cell.empty()) return true;
  for (const std::string& mark : options.missing) {
    if (mark[0] == cell[0] && mark == cell) return true;  // The first letter rules out most cells, and faster.
  }
  return false;
}

/// Whether the cell is "nan" or "NaT", which pandas and NumPy write for a missing value of any kind.
bool is_nan_mark(std::string_view cell);

/// Whether the cell is a number, a percentage, a truth value or a date.
bool is_value(std::string_view cell);

/// The text of a file, with the separator to split it at and the lines to leave out.
struct CsvSource {
  InputFile* file = nullptr;  // If it is null, `text` is read.
  std::string_view text = {};
  char separator = ',';
  /// With a space as the separator: whether a run of spaces and tabs is one separator, so that no cell is empty.
  bool aligned = false;
  /// If not 0, a line that single spaces do not split into so many cells is aligned, even if the others are not.
  size_t single_spaced_width = 0;
  int64_t first_line = 1;
  std::span<const int64_t> skip_lines = {};  // Sorted.
};

/// Calls `visit` for each record that has a non-empty cell or is just `""`, until `visit` returns false. Now and then
/// it offers the lines after a record to `take_lines`, if there is one, and does not split those that are taken.
void for_each_record(const CsvSource& source, const std::function<bool(const Record&)>& visit,
                     const TakeLines& take_lines = {});

/// The first few hundred records with a non-empty cell, on which the guesses about a file are based. A malformed record
/// ends the sample without an error.
std::vector<Record> sample_records(const CsvSource& source);

/// The most common of the widths, or 0 if there are none. A tie goes to the wider.
size_t commonest_width(std::span<const size_t> widths);

}  // namespace tapeflow::io
