// Finding the table in a file: its separator, its first line and its column names.
//
// Whatever the options leave unset is guessed, and each guess has a file of its own in guess/:
//   separator.hpp        the character between cells, and whether spaces are padding
//   comments.hpp         which lines that start with '#' are comments
//   header.hpp           where a title ends, whether the table has a header, and whether its rows have names
//   numeric_header.hpp   whether a first row of numbers might be a header
//   decimal_mark.hpp     point or comma, which is settled while the rows are read
//   totals.hpp           whether a row is the sum of the others, which is checked afterwards
#pragma once

#include "lib/io/csv/guess/comments.hpp"
#include "lib/io/csv/records.hpp"
#include "tapeflow/io/csv.hpp"

namespace tapeflow::io {

struct CsvLayout {
  CsvSource source;  // Starts at the table's first line, which is the header if there is one.
  bool has_header;
  std::vector<std::string> names;  // One for each cell of that line; empty where a column has no name.
  CommentGuess comments;
  bool skips_first_column;  // It has the rows' names, and is read only if an option names it.
};

/// Reads `file` or, if that is null, `text`. `options.skip_lines` must be sorted. All must outlive the result.
CsvLayout find_csv_layout(InputFile* file, std::string_view text, const CsvOptions& options);

/// For a file that failed to load: whether so few of its lines are like rows that it seems to be no table at all.
bool seems_no_table(InputFile* file, std::string_view text, const CsvOptions& options);

}  // namespace tapeflow::io
