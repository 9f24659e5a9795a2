#include "lib/io/csv/guess_header.hpp"

#include <algorithm>
#include <functional>
#include <map>

#include "lib/core/errors/fail.hpp"
#include "lib/io/csv/columns.hpp"
#include "lib/io/csv/guess_numeric_header.hpp"
#include "lib/io/csv/numbers.hpp"
#include "lib/io/csv/syntax.hpp"
#include "lib/io/csv/text_mark.hpp"
#include "lib/io/support/text.hpp"

namespace tapeflow::io {
namespace {

using Records = std::span<const Record>;
using Names = std::vector<std::string>;

// Whether any cell is neither a number nor a missing value.
bool has_text(const Record& record, const CsvOptions& options) {
  const auto is_text = [&](const std::string& cell) { return !is_missing(cell, options) && !may_be_number(cell); };
  return std::any_of(record.cells.begin(), record.cells.end(), is_text);
}

Names names_in_options(const CsvOptions& options) {
  Names names = options.columns;
  names.insert(names.end(), options.exclude.begin(), options.exclude.end());
  names.insert(names.end(), options.categorical.begin(), options.categorical.end());
  return names;
}

// The rows at which the table may start: those down to the first that has no text, which cannot be a title.
Records possible_starts(Records sample, const CsvOptions& options) {
  if (options.first_line) return sample.first(1);
  for (size_t i = 0; i < sample.size(); ++i) {
    if (!has_text(sample[i], options)) return sample.first(i + 1);
  }
  return sample;
}

// The first row that is as wide as the table and has every name that the options mention, or null.
const Record* header_with_names(const Names& wanted, Records rows, size_t width, const CsvOptions& options) {
  if (wanted.empty()) return nullptr;
  for (const Record& row : rows) {
    if (row.filled_width() < width || !has_text(row, options)) continue;
    const Names names = names_in(row);
    const auto is_present = [&](const std::string& name) { return !matching_columns(names, name).empty(); };
    if (std::all_of(wanted.begin(), wanted.end(), is_present)) return &row;
  }
  return nullptr;
}

// The first row that is as wide as the table, or else the last row.
const Record& first_row_below_title(Records rows, size_t width) {
  for (const Record& row : rows) {
    if (row.filled_width() >= width) return row;
  }
  return rows.back();
}

// Throws if there is any doubt that the table starts at `start` with a row of data.
void check_is_data(const Record& start, Records sample, const CsvOptions& options) {
  const Record& first = sample.front();
  if (&start != &first) {
    fail(
        "line {} has {} cells, but the lines above it, from {}, are no header for so many; if they are a title, pass "
        "{{.first_line = {}}}, and if the cells are split wrongly, as with decimal commas, {{.separator = ';'}}",
        start.line, start.cells.size(), quote(first.cells[0]), start.line);
  }
  // Options that name columns settle the doubt: this row lacks those names, so it is not the header.
  if (has_text(start, options) && names_in_options(options).empty()) {
    fail(
        "line {}, from {}, has both text and numbers, so it may be names or data; pass {{.header = true}} or "
        "{{.header = false}}, or, if the table starts further down, its .first_line",
        start.line, quote(start.cells[0]));
  }
  if (!has_text(start, options) && starts_with_numeric_names(sample)) {
    fail(
        "line {} has only numbers, but unlike those below they look like the columns' names; pass {{.header = true}} "
        "if they are, and {{.header = false}} if they are data",
        start.line);
  }
}

}  // namespace

size_t guess_table_width(Records sample) {
  const bool has_numbers = std::any_of(sample.begin(), sample.end(), std::mem_fn(&Record::has_number));
  std::map<size_t, int> rows_by_width;
  for (const Record& record : sample) {
    if (!has_numbers || record.has_number()) ++rows_by_width[record.filled_width()];
  }

  size_t commonest_width = 0;
  int most_rows = 0;
  for (const auto& [width, rows] : rows_by_width) {
    if (rows >= most_rows) {
      commonest_width = width;
      most_rows = rows;
    }
  }
  return commonest_width;
}

TableStart guess_table_start(Records sample, const CsvOptions& options) {
  if (options.header == false) return {.record = &sample.front(), .is_header = false};

  const size_t width = guess_table_width(sample);
  const Records candidates = possible_starts(sample, options);
  if (const Record* header = header_with_names(names_in_options(options), candidates, width, options)) {
    return {.record = header, .is_header = true};
  }

  const Record& start = first_row_below_title(candidates, width);
  const bool has_only_text = has_text(start, options) && !start.has_number();
  if (options.header == true || has_only_text) return {.record = &start, .is_header = true};

  check_is_data(start, sample, options);
  return {.record = &start, .is_header = false};
}

Names names_in(const Record& header) {
  Names names = header.cells;
  std::string_view first = header.cells.front();
  if (consume_prefix(first, "# ")) names.front() = trim(first);  // numpy.savetxt writes its header as a comment.
  for (std::string& name : names) name = std::string(unmark_text(name, TablePart::header));
  return names;
}

}  // namespace tapeflow::io
