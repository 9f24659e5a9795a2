#include "lib/io/csv/guess/header.hpp"

#include <algorithm>
#include <functional>
#include <set>

#include "lib/core/errors/fail.hpp"
#include "lib/io/csv/columns.hpp"
#include "lib/io/csv/dates.hpp"
#include "lib/io/csv/guess/numeric_header.hpp"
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
  const auto is_text = [&](std::string_view cell) { return !is_missing(cell, options) && !may_be_number(cell); };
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
const Record* header_with_names(Records rows, size_t width, const CsvOptions& options) {
  for (const Record& row : rows) {
    if (row.filled_width() >= width && has_text(row, options) && has_names_in_options(row, options)) return &row;
  }
  return nullptr;
}

// The first cell in a column of `rows` that is not missing, or an empty view.
std::string_view first_present(Records rows, size_t column, const CsvOptions& options) {
  for (const Record& row : rows) {
    const std::string_view cell = column < row.cells.size() ? row.cells[column] : "";
    if (!is_missing(cell, options) && !is_nan_mark(cell)) return cell;
  }
  return "";
}

// Whether the first row's only texts are dates, percentages and truth values, each above its own kind. Above numbers,
// such texts are names.
bool starts_with_values(Records rows, const CsvOptions& options) {
  const Record& first = rows[0];
  if (rows.size() < 2 || !has_text(first, options)) return false;
  const std::string format = options.date_format.empty() ? "" : checked_date_format(options.date_format);
  const auto is_any_date = [&](std::string_view cell) {
    return is_date(cell) || (!format.empty() && read_date(cell, format));
  };
  for (size_t i = 0; i < first.cells.size(); ++i) {
    const std::string_view cell = first.cells[i];
    if (is_missing(cell, options) || is_nan_mark(cell) || may_be_number(cell)) continue;
    std::string_view below = first_present(rows.subspan(1), i, options);
    if (below.empty()) below = cell;
    const bool are_alike = (is_any_date(cell) && is_any_date(below)) || (read_truth(cell) && read_truth(below)) ||
                           (read_percentage(cell).any() && read_percentage(below).any());
    if (!are_alike) return false;
  }
  return true;
}

// Whether the row has only percentages, which increase as the names of quantiles do.
bool is_like_quantiles(const Record& row) {
  double previous = -1;
  for (const std::string_view cell : row.cells) {
    const Readings readings = read_percentage(cell);
    const double share = readings.with_point.value_or(readings.with_comma.value_or(-1));
    if (share <= previous) return false;
    previous = share;
  }
  return row.cells.size() > 1;
}

// R counts rows from 1, and pandas from 0.
bool counts_rows(Records rows) {
  const size_t first = rows[0].cells[0] == "0" ? 0 : 1;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i].cells[0] != std::to_string(first + i)) return false;
  }
  return true;
}

// Whether a quoted line of one cell may be a title, rather than R's header for one column. R's names have no spaces.
// And a program that reads all text as categories would not expect the first column to be dropped as row names.
bool may_be_quoted_title(const Record& line, Records rows, const CsvOptions& options) {
  if (line.cells.size() > 1 || has_names_in_options(line, options)) return false;
  return line.cells[0].find(' ') != std::string_view::npos ||
         (options.text_columns == TextColumns::categorical && has_row_names(rows));
}

// A header that is one cell short, above rows that start with their names, or null. A header is also short if a name is
// lost or a cell is split wrongly, so the names must be in R's quotes, or else leave little doubt.
const Record* header_above_row_names(Records sample, size_t width, const CsvOptions& options) {
  const auto first_row = std::find_if(sample.begin(), sample.end(), [&](const Record& record) {
    return record.filled_width() >= width || record.has_number();
  });
  if (first_row == sample.begin() || first_row == sample.end() || width < 2) return nullptr;
  const Record& header = *(first_row - 1);
  const Records rows(first_row, sample.end());
  const bool is_short = header.filled_width() + 1 >= width && header.cells.size() + 1 == rows[0].cells.size();
  if (!is_short || !rows[0].has_value() || has_names_in_options(rows[0], options)) return nullptr;
  if (options.first_line && &header != sample.data()) return nullptr;

  const auto is_quoted = std::mem_fn(&Record::starts_with_quote);
  if (header.starts_with_quote && std::all_of(rows.begin(), rows.end(), is_quoted)) {
    if (is_header_given(options)) return &header;
    if (may_be_quoted_title(header, rows, options)) return nullptr;
    const auto is_row_number = [](const Record& row) { return has_only_digits(row.cells[0]); };
    return has_row_names(rows) || std::all_of(rows.begin(), rows.end(), is_row_number) ? &header : nullptr;
  }
  // Without quotes the line may be a title, unless it has tabs, is indented past the names, or the options identify it
  // as the header.
  const bool is_no_title = header.separator == '\t' || (header.is_aligned && header.indent > 0) ||
                           has_names_in_options(header, options) || is_header_given(options);
  if (!is_no_title || header.filled_width() < 2 || header.starts_with_hash()) return nullptr;
  // Two tabs in a row may only align the columns.
  const auto lacks_second_cell = [](const Record& row) { return row.cells.size() < 2 || row.cells[1].empty(); };
  if (std::all_of(rows.begin(), rows.end(), lacks_second_cell) && !is_header_given(options)) return nullptr;
  // Between commas, "fern,1,5" may have a decimal comma.
  const auto has_point = [](std::string_view cell) { return cell.find('.') != cell.npos && may_be_number(cell); };
  if (header.separator == ',' && std::none_of(rows[0].cells.begin(), rows[0].cells.end(), has_point)) return nullptr;
  return counts_rows(rows) || (has_row_names(rows) && may_be_number(rows[0].cells[1])) ? &header : nullptr;
}

// The first row that is as wide as the table, or else the last row.
const Record& first_row_below_title(Records rows, size_t width) {
  // Between spaces, a title may well have more words than the table has columns.
  for (const Record& row : rows) {
    if (row.separator == ' ' && row.cells.size() == width && !row.has_number()) return row;
  }
  for (const Record& row : rows) {
    if (row.filled_width() >= width) return row;
  }
  return rows.back();
}

// Throws if the names in `rows[0]` seem to stand one column too far to the left.
void check_names_are_in_place(Records rows, const CsvOptions& options) {
  const Record& header = rows[0];
  const Records body = rows.subspan(1);
  if (body.empty() || is_header_given(options)) return;

  const auto starts_left_of_names = [&](const Record& row) {
    return row.indent == 0 && row.cells[0].size() < header.indent && row.cells.size() == header.cells.size();
  };
  if (header.is_aligned && std::all_of(body.begin(), body.end(), starts_left_of_names)) {
    fail(
        "line {} is indented past the first column, as in a printed data frame, but has a word for every column; put "
        "quotes round a name with a space, or pass {{.first_line = {}}} to read the rows without names",
        header.line, body[0].line);
  }

  // A spreadsheet that splits "# t y" at its spaces makes a cell of the '#'.
  const auto is_short = [&](const Record& row) { return row.filled_width() < header.filled_width(); };
  const auto is_not_numbered = [](const Record& row) {
    return may_be_number(row.cells[0]) && !has_only_digits(row.cells[0]);
  };
  if (header.cells[0] == "#" && std::all_of(body.begin(), body.end(), is_short) &&
      std::any_of(body.begin(), body.end(), is_not_numbered)) {
    fail(
        "line {0} starts with a cell '#' and its last column is empty, so its names may belong one column to the left; "
        "remove that cell, or, if it is a name, pass {{.header = true, .first_line = {0}}}",
        header.line);
  }
}

// Throws if `rows[0]`, which `.header = true` would make the header, may be a row below a header that is one cell
// short.
void check_is_not_below_short_header(Records rows, const Record& above) {
  const bool is_below_short_line = above.filled_width() + 1 == rows[0].filled_width();
  if (!is_below_short_line || !rows[0].has_number() || starts_with_numeric_names(rows)) return;
  if (above.filled_width() < 2 && !counts_rows(rows)) return;
  fail(
      "line {0} may be a title, or a header above rows that start with their names; beside .header, pass "
      "{{.first_line = {1}}} if it is a title, and {{.first_line = {0}}} if it is the header",
      above.line, rows[0].line);
}

[[noreturn]] void fail_like_names(const Record& start) {
  fail(
      "line {} has only numbers, but they look like the columns' names; pass {{.header = true}} if they are, and "
      "{{.header = false}} if they are data",
      start.line);
}

// Throws if there is any doubt that the table starts at `start` with a row of data.
void check_is_data(const Record& start, Records sample, const CsvOptions& options) {
  const Record& first = sample.front();
  if (&start != &first) {
    fail(
        "line {} has {} cells, but the lines above it, from {}, are no header for so many; if they are a title, pass "
        "{{.first_line = {}}}; if they are a header above rows that start with their names, its .first_line and "
        "{{.header = true}}; and if the cells are split wrongly, as with decimal commas, {{.separator = ';'}}",
        start.line, start.cells.size(), quote(first.cells[0]), start.line);
  }
  // Options that name columns settle the doubt: this row lacks those names, so it is not the header.
  if (has_text(start, options) && names_in_options(options).empty()) {
    fail(
        "line {}, from {}, has both text and numbers, so it may be names or data; pass {{.header = true}} or "
        "{{.header = false}}, or, if the table starts further down, its .first_line",
        start.line, quote(start.cells[0]));
  }
  if (!has_text(start, options) && starts_with_numeric_names(sample)) fail_like_names(start);
}

}  // namespace

size_t guess_table_width(Records sample) {
  const bool has_numbers = std::any_of(sample.begin(), sample.end(), std::mem_fn(&Record::has_number));
  std::vector<size_t> widths;
  for (const Record& record : sample) {
    if (!has_numbers || record.has_number()) widths.push_back(record.filled_width());
  }
  return commonest_width(widths);
}

TableStart guess_table_start(Records sample, const CsvOptions& options) {
  if (options.header == false) return {.record = &sample.front(), .is_header = false};

  const size_t width = guess_table_width(sample);
  const Records candidates = possible_starts(sample, options);
  if (const Record* header = header_above_row_names(sample, width, options)) {
    return {.record = header, .is_header = true, .lacks_first_name = true};
  }
  if (const Record* header = header_with_names(candidates, width, options)) {
    check_names_are_in_place(sample.subspan(header - sample.data()), options);
    return {.record = header, .is_header = true};
  }

  const Record& start = first_row_below_title(candidates, width);
  const bool has_only_text = has_text(start, options) && !start.has_number();
  const Records rows = sample.subspan(&start - sample.data());
  const bool is_first_of_values = starts_with_values(rows, options);
  if (options.header == true || (has_only_text && !is_first_of_values)) {
    if (rows.size() < sample.size()) check_is_not_below_short_header(rows, *(&start - 1));
    check_names_are_in_place(rows, options);
    return {.record = &start, .is_header = true};
  }

  if (is_first_of_values && &start == sample.data()) {
    if (is_like_quantiles(start)) fail_like_names(start);
    return {.record = &start, .is_header = false};
  }
  check_is_data(start, sample, options);
  return {.record = &start, .is_header = false};
}

bool has_row_names(Records rows) {
  std::set<std::string_view> names;
  for (const Record& row : rows) {
    if (row.cells[0].empty() || !names.insert(row.cells[0]).second) return false;
  }
  const auto is_data = [](std::string_view name) { return is_digit(name[0]) || is_value(name); };
  return 2 * std::count_if(names.begin(), names.end(), is_data) < std::ssize(names);
}

bool has_names_in_options(const Record& record, const CsvOptions& options) {
  const Names wanted = names_in_options(options);
  if (wanted.empty()) return false;
  const Names names = names_in(record);
  const auto is_present = [&](const std::string& name) { return !matching_columns(names, name).empty(); };
  return std::all_of(wanted.begin(), wanted.end(), is_present);
}

Names names_in(const Record& header) {
  Names names(header.cells.begin(), header.cells.end());
  std::string_view first = header.cells.front();
  if (consume_prefix(first, "# ")) names.front() = trim(first);  // numpy.savetxt writes its header as a comment.
  for (std::string& name : names) name = std::string(unmark_text(name, TablePart::header));
  return names;
}

}  // namespace tapeflow::io
