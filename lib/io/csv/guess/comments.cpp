#include "lib/io/csv/guess/comments.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "lib/io/csv/guess/header.hpp"
#include "lib/io/csv/numbers.hpp"
#include "lib/io/csv/syntax.hpp"

namespace tapeflow::io {
namespace {

using Records = std::span<const Record>;

bool has_value(const Record& record) { return std::any_of(record.cells.begin(), record.cells.end(), is_value); }

// The lines that are least likely to be comments.
std::vector<Record> likely_rows(Records sample) {
  std::vector<Record> rows(sample.begin(), sample.end());
  const auto is_plain_row = [](const Record& record) { return !record.starts_with_hash() && has_value(record); };
  if (std::any_of(rows.begin(), rows.end(), is_plain_row)) {
    std::erase_if(rows, std::mem_fn(&Record::starts_with_hash));
  } else if (!std::all_of(rows.begin(), rows.end(), std::mem_fn(&Record::starts_like_comment))) {
    std::erase_if(rows, std::mem_fn(&Record::starts_like_comment));
  }
  return rows;
}

}  // namespace

CommentGuess::CommentGuess(Records sample, const CsvOptions& options) : options_(&options) {
  const std::vector<Record> rows = likely_rows(sample);
  filled_width_ = guess_table_width(rows);
  std::vector<size_t> widths;
  for (const Record& row : rows) widths.push_back(row.cells.size());
  width_ = std::max(commonest_width(widths), filled_width_);

  // A first line with "true" or "50%" in it may be a header all the same.
  const auto first_row = std::find_if(rows.begin(), rows.end(), [&](const Record& row) {
    return row.has_number() || (row.line != sample[0].line && has_value(row));
  });
  if (first_row != rows.end()) {
    const auto last_value = std::find_if(first_row->cells.rbegin(), first_row->cells.rend(), is_value);
    column_of_values_ = first_row->cells.rend() - last_value - 1;
  }
  study_first_column({first_row, rows.end()});

  for (const Record& record : sample) {
    if (!record.starts_with_hash() || record.cells.size() != width_ || !has_value(record)) continue;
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

bool CommentGuess::may_be_row(const Record& record) const {
  const std::string_view first = record.cells[0];
  const bool is_like_comment = record.starts_like_comment();
  if (is_missing(first, *options_)) return true;
  // Among colour codes, a short line is a ragged row, which must not vanish.
  if (record.cells.size() != width_) return first_column_has_hashes_ && !first_column_has_values_ && !is_like_comment;

  if (first_column_has_values_) {
    const bool is_commented_out_row = is_value(first.substr(1));
    // A spreadsheet writes its errors, such as #DIV/0!, in capitals.
    const bool has_small_letter = first.find_first_of("abcdefghijklmnopqrstuvwxyz") != std::string_view::npos;
    return !is_like_comment && !is_commented_out_row && (!has_small_letter || has_value(record));
  }
  if (!is_like_comment || !column_of_values_ || has_value(record)) return true;
  // It has no value, in a table that has some. A spreadsheet pads a comment with empty cells, so those count as missing
  // values only where other rows start with '#' too.
  const auto lacks_value = [&](std::string_view cell) { return is_missing(cell, *options_); };
  return first_column_has_hashes_ && std::any_of(record.cells.begin(), record.cells.end(), lacks_value);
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

// The comment that is the header, among the lines `above` the table's `first_row`, which is null if there is none.
std::optional<Record> CommentGuess::commented_header(Records above, const Record* first_row) const {
  if (options_->header == false) return std::nullopt;
  if (first_row != nullptr && has_names_in_options(*first_row, *options_)) return std::nullopt;

  std::optional<Record> last;
  for (const Record& record : above) {
    std::optional<Record> header = record.starts_with_hash() ? as_header(record) : std::nullopt;
    if (header && has_names_in_options(*header, *options_)) return header;
    if (header && (options_->header == true || !header->has_number())) last = header;
    if (!record.starts_with_hash() && record.cells.size() < width_) last.reset();
  }
  if (first_row != nullptr && is_header(*first_row)) return std::nullopt;
  return last;
}

std::vector<Record> CommentGuess::without_comments(Records sample) const {
  const auto is_wide = [&](const Record& record) { return record.filled_width() >= filled_width_; };
  // Above a header, every line that starts with '#' is a comment, even one that could be a row.
  auto start = std::find_if(sample.begin(), sample.end(),
                            [&](const Record& record) { return is_wide(record) && !record.starts_with_hash(); });
  if (start == sample.end() || options_->header == false || !is_header(*start)) {
    start = std::find_if(sample.begin(), sample.end(),
                         [&](const Record& record) { return is_wide(record) && !is_comment(record); });
  }
  const std::optional<Record> header =
      commented_header({sample.begin(), start}, start == sample.end() ? nullptr : &*start);
  const bool starts_with_header = start != sample.end() && options_->header != false && is_header(*start);

  std::vector<Record> rows;
  for (auto record = sample.begin(); record != sample.end(); ++record) {
    const bool is_above_header = starts_with_header && record < start;
    if (header && header->line == record->line) {
      rows.push_back(*header);
    } else if (!is_comment(*record) && !(is_above_header && record->starts_with_hash())) {
      rows.push_back(*record);
    }
  }
  return rows;
}

}  // namespace tapeflow::io
