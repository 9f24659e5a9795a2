#include "lib/io/csv/guess/comments.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>

#include "lib/core/errors/fail.hpp"
#include "lib/io/csv/columns.hpp"
#include "lib/io/csv/guess/header.hpp"
#include "lib/io/csv/guess/numeric_header.hpp"
#include "lib/io/csv/numbers.hpp"
#include "lib/io/csv/syntax.hpp"

namespace tapeflow::io {
namespace {

using Records = std::span<const Record>;

// Such as #DIV/0! and #NAME?.
bool is_spreadsheet_error(std::string_view cell) {
  const bool has_small_letter = cell.find_first_of("abcdefghijklmnopqrstuvwxyz ") != std::string_view::npos;
  return !has_small_letter && (cell.ends_with('!') || cell.ends_with('?'));
}

// Whether any cell is a value, or a mark such as NA that stands for one.
bool has_value_or_mark(const Record& record, const CsvOptions& options) {
  const auto is_mark = [&](std::string_view cell) { return !cell.empty() && is_missing(cell, options); };
  return record.has_value() || std::any_of(record.cells.begin(), record.cells.end(), is_mark);
}

// A quoted comment is a spreadsheet's cell, and may have several lines.
void check_swallows_no_lines(const Record& comment) {
  const auto spans_lines = [](std::string_view cell) { return cell.find('\n') != std::string_view::npos; };
  if (comment.starts_with_quote || std::none_of(comment.cells.begin(), comment.cells.end(), spans_lines)) return;
  fail(
      "line {0} looks like a comment, but a quote in it is closed only on a later line; pass {{.skip_lines = {{{0}}}}}",
      comment.line);
}

// Whether the options allow for text in the first column of a table that has no header.
bool allows_text_in_column1(const CsvOptions& options) {
  const auto has_it = [](const std::vector<std::string>& names) { return !matching_columns(names, "column1").empty(); };
  return options.text_columns != TextColumns::refuse || has_it(options.exclude) || has_it(options.categorical) ||
         (!options.columns.empty() && !has_it(options.columns));
}

// The last column in which at least half of the cells are values, counting its name and no missing ones.
std::optional<size_t> find_column_of_values(Records rows, size_t width, const CsvOptions& options) {
  const bool converts_text = options.text_columns == TextColumns::refuse || options.convert_text;
  for (size_t column = width; column-- > 0;) {
    int values = 0;
    int texts = 0;
    for (const Record& row : rows) {
      if (column >= row.cells.size() || is_missing(row.cells[column], options)) continue;
      const bool holds_value = converts_text ? is_value(row.cells[column]) : may_be_number(row.cells[column]);
      if (holds_value) {
        ++values;
      } else {
        ++texts;
      }
    }
    if (values > 0 && values >= texts) return column;
  }
  return std::nullopt;
}

// The lines that are least likely to be comments.
std::vector<Record> likely_rows(Records sample) {
  std::vector<Record> rows(sample.begin(), sample.end());
  const auto is_plain_row = [](const Record& record) { return !record.starts_with_hash() && record.has_value(); };
  if (std::any_of(rows.begin(), rows.end(), is_plain_row)) {
    std::erase_if(rows, std::mem_fn(&Record::starts_with_hash));
  } else if (!std::all_of(rows.begin(), rows.end(), std::mem_fn(&Record::starts_like_comment))) {
    std::erase_if(rows, std::mem_fn(&Record::starts_like_comment));
  }
  return rows;
}

}  // namespace

CommentGuess::CommentGuess(Records sample, const CsvOptions& options)
    : options_(&options), first_column_allows_text_(allows_text_in_column1(options)) {
  const std::vector<Record> rows = likely_rows(sample);
  filled_width_ = guess_table_width(rows);
  std::vector<size_t> widths;
  for (const Record& row : rows) widths.push_back(row.cells.size());
  width_ = std::max(commonest_width(widths), filled_width_);

  // A first line with "true" or "50%" in it may be a header all the same.
  const auto first_row = std::find_if(rows.begin(), rows.end(), [&](const Record& row) {
    return row.has_number() || (row.line != sample[0].line && row.has_value());
  });
  column_of_values_ = find_column_of_values(rows, width_, options);
  study_first_column({first_row, rows.end()});

  for (const Record& record : sample) {
    if (!record.starts_with_hash() || record.cells.size() != width_ || !record.has_value()) continue;
    first_column_has_hashes_ = true;
    const std::string_view first = record.cells[0];
    const bool is_text = !record.starts_like_comment() && !is_value(first.substr(1)) && !is_missing(first, options);
    if (is_text && record.line > rows[0].line) first_column_has_values_ = false;
  }
}

void CommentGuess::study_first_column(Records rows) {
  bool has_text = false;
  std::optional<double> previous;
  for (const Record& row : rows) {
    if (is_value(row.cells[0])) {
      first_column_has_values_ = true;
    } else if (!is_missing(row.cells[0], *options_)) {
      has_text = true;
    }
    const double number = read_number(row.cells[0]).with_point.value_or(NAN);
    const bool is_next = previous ? number == *previous + 1 : number == 0 || number == 1;
    if (!is_next) first_column_counts_ = false;
    previous = number;
  }
  if (has_text) first_column_has_values_ = false;
}

bool CommentGuess::is_hashed_comment(const Record& record) const {
  if (may_be_row(record)) return false;
  check_swallows_no_lines(record);
  return true;
}

bool CommentGuess::may_be_row(const Record& record) const {
  const std::string_view first = record.cells[0];
  const bool is_like_comment = record.starts_like_comment();
  if (is_missing(first, *options_)) return true;
  if (is_spreadsheet_error(first)) return true;
  if (first_column_allows_text_ && has_only_digits(first.substr(1)) && record.cells.size() >= width_) return true;
  // If the first column is text, a line of another width is a ragged row if it has a value, or if other rows start with
  // '#' too. Such a row must be reported, and not dropped as a comment.
  if (record.cells.size() != width_) {
    return !first_column_has_values_ && !is_like_comment && (first_column_has_hashes_ || record.has_value());
  }

  if (first_column_has_values_) {
    const bool is_commented_out_row = is_value(first.substr(1));
    // A spreadsheet writes its other errors, such as #NV, in capitals too.
    const bool has_small_letter = first.find_first_of("abcdefghijklmnopqrstuvwxyz") != std::string_view::npos;
    return !is_like_comment && !is_commented_out_row && (!has_small_letter || has_value_or_mark(record, *options_));
  }
  if (!is_like_comment || !column_of_values_ || has_value_or_mark(record, *options_)) return true;

  // The line has no value, although the table's rows do. Text in place of a value makes it a comment. But an empty cell
  // may be a missing value, or the padding that a spreadsheet adds to a comment.
  if (std::none_of(record.cells.begin(), record.cells.end(), std::mem_fn(&std::string_view::empty))) return false;
  if (options_->padded_comments) return !*options_->padded_comments;
  if (first_column_has_hashes_) return true;
  if (!record.cells[*column_of_values_].empty()) return false;
  fail(
      "line {}, from {}, may be a comment or a row whose values are missing; pass {{.padded_comments = true}} if such "
      "lines are comments, and {{.padded_comments = false}} if they are rows",
      record.line, quote(first));
}

// Whether the record is a header beyond doubt, so that the lines above it are none.
bool CommentGuess::is_header(const Record& record) const {
  const auto is_name = [&](std::string_view cell) { return !is_value(cell) && !is_missing(cell, *options_); };
  const auto names = std::span(record.cells).first(record.filled_width());
  if (!column_of_values_ || *column_of_values_ >= names.size() || names[*column_of_values_].empty()) return false;
  return std::all_of(names.begin() + (names[0].empty() ? 1 : 0), names.end(), is_name);
}

std::optional<Record> CommentGuess::as_header(const Record& comment) const {
  Record header = comment;
  if (header.cells.size() + 1 == width_ && header.is_aligned && first_column_counts_) {
    header.cells[0] = trim(header.cells[0].substr(1));
    header.cells.insert(header.cells.begin(), "#");
  }
  if (header.filled_width() < filled_width_ || header.filled_width() > width_) return std::nullopt;
  return header;
}

// Whether a line like "#id,mass" is the header, although the line `below` it looks like one too. A wrong "yes" causes
// an error, because the names below are then read as values. A wrong "no" would silently lose a row.
bool CommentGuess::is_hashed_header(const Record& line, const Record& below) const {
  if (!line.starts_with_hash() || line.starts_like_comment() || has_names_in_options(below, *options_)) return false;
  return width_ > 1 && line.filled_width() == below.filled_width() && !line.has_number();
}

// The comment that is the header, among the lines `above` the table's `rows`.
std::optional<Record> CommentGuess::commented_header(Records above, Records rows) const {
  if (options_->header == false) return std::nullopt;
  if (!rows.empty() && has_names_in_options(rows[0], *options_)) return std::nullopt;

  std::optional<Record> last;
  for (const Record& record : above) {
    std::optional<Record> header = record.starts_with_hash() ? as_header(record) : std::nullopt;
    if (header && has_names_in_options(*header, *options_)) return header;
    if (header && (options_->header == true || !header->has_number())) last = header;
    if (!record.starts_with_hash() && record.cells.size() < width_) last.reset();
  }
  if (!last || rows.empty()) return last;
  if (is_header(rows[0])) return std::nullopt;

  // With no values below it, a line of text may be names or data. So may numbers that look like names.
  const bool is_text = !column_of_values_ && !has_value_or_mark(rows[0], *options_);
  if (is_text || (last->is_like_prose && starts_with_numeric_names(rows))) {
    fail(
        "line {0} may be a comment or the header; pass {{.header = true, .first_line = {0}}} if it is the header, and "
        "{{.header = true, .first_line = {1}}} if line {1} is",
        last->line, rows[0].line);
  }
  return last;
}

std::vector<Record> CommentGuess::without_comments(Records sample) const {
  if (is_header_given(*options_)) {
    std::vector<Record> rows = {sample[0].starts_with_hash() ? as_header(sample[0]).value_or(sample[0]) : sample[0]};
    std::copy_if(sample.begin() + 1, sample.end(), std::back_inserter(rows),
                 [&](const Record& record) { return !is_comment(record); });
    return rows;
  }

  const auto is_wide = [&](const Record& record) { return record.filled_width() >= filled_width_; };
  // Above a header, every line that starts with '#' is a comment, even one that could be a row.
  auto start = std::find_if(sample.begin(), sample.end(),
                            [&](const Record& record) { return is_wide(record) && !record.starts_with_hash(); });
  const bool may_have_header = start != sample.end() && options_->header != false;
  if (!may_have_header || !is_header(*start)) {
    // In a table of text, any line could be a row. Above the first, "# " marks a comment all the same.
    const bool is_text = may_have_header && !column_of_values_;
    start = std::find_if(sample.begin(), sample.end(), [&](const Record& record) {
      return is_wide(record) && !is_comment(record) && !(is_text && record.starts_like_comment());
    });
  } else if (start != sample.begin() && is_hashed_header(start[-1], *start)) {
    --start;
  }
  const std::optional<Record> header = commented_header({sample.begin(), start}, {start, sample.end()});
  const bool starts_with_header = start != sample.end() && options_->header != false && is_header(*start);

  std::vector<Record> rows;
  for (auto record = sample.begin(); record != sample.end(); ++record) {
    const bool is_comment_above =
        record < start && (record->starts_like_comment() || (starts_with_header && record->starts_with_hash()));
    if (header && header->line == record->line) {
      rows.push_back(*header);
    } else if (is_comment_above) {
      check_swallows_no_lines(*record);
    } else if (!is_comment(*record) || (starts_with_header && record == start)) {
      rows.push_back(*record);
    }
  }
  return rows;
}

}  // namespace tapeflow::io
