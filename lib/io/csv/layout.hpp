// Finding the table in a file: its separator, its first line and its column names.
//
// Whatever the options leave unset is guessed, and each guess has a file of its own:
//   guess_separator.hpp        the character between cells
//   guess_header.hpp           where a title ends, and whether the table has a header
//   guess_numeric_header.hpp   whether a first row of numbers might be a header
//   guess_decimal_mark.hpp     point or comma, which load.cpp settles while it reads the rows
#pragma once

#include "lib/io/csv/records.hpp"
#include "tapeflow/io/csv.hpp"

namespace tapeflow::io {

struct CsvLayout {
  CsvSource source;  // Starts at the table's first line, which is the header if there is one.
  bool has_header;
  std::vector<std::string> names;  // One for each cell of that line; empty where a column has no name.
};

/// `file` is the whole content of a file, and `options.skip_lines` must be sorted. Both must outlive the result.
CsvLayout find_csv_layout(std::string_view file, const CsvOptions& options);

}  // namespace tapeflow::io
