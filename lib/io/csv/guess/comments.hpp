// Guessing which lines that start with '#' are comments. Others are a header, or rows with a cell such as "#ff0000".
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "lib/io/csv/records.hpp"

namespace tapeflow::io {

class CommentGuess {
 public:
  /// `sample` is not empty, and `options` must outlive the guess.
  CommentGuess(std::span<const Record> sample, const CsvOptions& options);

  /// Whether a line starts with '#' and cannot be one of the table's rows. Throws if it may be either, or if a quote in
  /// it swallows other lines.
  bool is_comment(const Record& record) const { return record.starts_with_hash() && is_hashed_comment(record); }
  /// The sample without its comments, except for one that is the header, as numpy.savetxt writes it. Throws if either a
  /// comment or the line below it may be the header.
  std::vector<Record> without_comments(std::span<const Record> sample) const;
  /// Sets whether the options tolerate text in the first column. If so, "#12" may be a cell, such as a rank or an order
  /// number.
  void allow_text_in_first_column(bool allow) { first_column_allows_text_ = allow; }
  /// Says that the first column is text, whatever it looks like.
  void expect_text_in_first_column() { first_column_has_values_ = false; }

 private:
  void study_first_column(std::span<const Record> rows);
  bool is_hashed_comment(const Record& record) const;
  bool may_be_row(const Record& record) const;
  bool is_header(const Record& record) const;
  std::optional<Record> as_header(const Record& comment) const;
  bool is_hashed_header(const Record& line, const Record& below) const;
  std::optional<Record> commented_header(std::span<const Record> above, std::span<const Record> rows) const;

  const CsvOptions* options_;
  size_t filled_width_ = 0;                 // Of most rows.
  size_t width_ = 0;                        // The most common number of cells in a row, counting empty ones at the end.
  std::optional<size_t> column_of_values_;  // A column that mostly holds values, if there is one.
  bool first_column_has_values_ = false;    // It holds only values, apart from the lines that start with '#'.
  bool first_column_allows_text_ = false;
  bool first_column_counts_ = true;       // It counts the rows, so "#" may be its name.
  bool first_column_has_hashes_ = false;  // A line that starts with '#' has the width and the values of a row.
};

}  // namespace tapeflow::io
