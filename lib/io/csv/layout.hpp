// Finding the table in a file: its separator, its header and its first row.
#pragma once

#include "lib/io/csv/records.hpp"
#include "tapeflow/io/csv.hpp"

namespace tapeflow::io {

struct CsvLayout {
  CsvSource source;  // From the table's first line on.
  bool has_header;
  std::vector<std::string> names;  // One for each cell of that line; empty where a column has no name.
};

/// `options.skip_lines` must be sorted. The result refers to both arguments.
CsvLayout find_layout(std::string_view file, const CsvOptions& options);

/// Whether any cell is a number, with either decimal mark.
bool has_number(const Record& record);

/// Whether the cell stands for no value.
bool is_missing(const std::string& cell, const CsvOptions& options);

}  // namespace tapeflow::io
