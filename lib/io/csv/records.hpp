// Splitting the text of a file into rows of cells, with libcsv.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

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
  std::vector<std::string> cells;

  /// The number of cells, not counting empty ones at the end.
  size_t filled_width() const;
  /// Whether any cell may be a number.
  bool has_number() const;
  Cell cell_at(size_t column) const { return {.line = line, .column = column, .text = cells[column]}; }
};

/// Whether the cell stands for a missing value.
bool is_missing(const std::string& cell, const CsvOptions& options);

/// The text of a file, with the separator to split it at and the lines to leave out.
struct CsvSource {
  std::string_view text;
  char separator = ',';
  int64_t first_line = 1;
  std::span<const int64_t> skip_lines = {};  // Sorted.
};

/// Calls `visit` for each record that has a non-empty cell, until `visit` returns false.
void for_each_record(const CsvSource& source, const std::function<bool(const Record&)>& visit);

/// The first few hundred records, on which the guesses about a file are based. A malformed record ends the sample
/// without an error.
std::vector<Record> sample_records(const CsvSource& source);

}  // namespace tapeflow::io
