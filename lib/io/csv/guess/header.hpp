// Guessing where a table starts below any title, and whether its first row is a header.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "lib/io/csv/records.hpp"
#include "tapeflow/io/csv.hpp"

namespace tapeflow::io {

/// The most common filled width among the rows that have a number, or among all rows if none has. A tie goes to the
/// wider. A row that is narrower than this, above the table, is taken for a title.
size_t guess_table_width(std::span<const Record> sample);

struct TableStart {
  const Record* record;  // The table's first row, which is one of the sample.
  bool is_header;
  bool lacks_first_name = false;  // The header has no cell above the rows' names, as R's write.table leaves it.
};

/// Finds the table's first row in a sample that is not empty. So that no data is lost, rows are skipped only to reach a
/// header, and a row without text is never skipped. Where the first row could be either a header or data, it throws an
/// error that names the option to pass.
TableStart guess_table_start(std::span<const Record> sample, const CsvOptions& options);

/// Whether the first column of `rows`, which lie below a header with no name for it, is text that names each row.
/// Text that starts with a digit, such as "2024-01" or "1.5 kg", is more likely to be data.
bool has_row_names(std::span<const Record> rows);

/// Whether the options leave no doubt that the first line that is read is the header.
inline bool is_header_given(const CsvOptions& options) { return options.first_line && options.header == true; }

/// Whether the options name any columns, and the record has all of those names.
bool has_names_in_options(const Record& record, const CsvOptions& options);

/// The column names in a header, without the marks that writers put before them.
std::vector<std::string> names_in(const Record& header);

}  // namespace tapeflow::io
