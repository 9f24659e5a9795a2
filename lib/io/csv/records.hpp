// Splitting text into rows of cells, which libcsv does.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tapeflow::io {

/// One row, with its cells unquoted and trimmed.
struct Record {
  int64_t line = 0;  // Where it starts, counted from 1.
  std::vector<std::string> cells;

  /// The number of cells up to the last that is not empty.
  size_t filled() const {
    size_t count = cells.size();
    while (count > 0 && cells[count - 1].empty()) --count;
    return count;
  }
};

/// The text of a file, and which of it to split how.
struct CsvSource {
  std::string_view text;
  char separator;
  int64_t first_line;
  std::span<const int64_t> skip_lines;  // Sorted.
};

/// Calls `visit` for each record that has a filled cell, until it returns false.
void for_each_record(const CsvSource& source, const std::function<bool(const Record&)>& visit);

}  // namespace tapeflow::io
