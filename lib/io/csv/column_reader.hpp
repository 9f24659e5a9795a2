// Turning the cells of one column into values: numbers, percentages, truth values, dates or categories.
#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lib/io/csv/categories.hpp"
#include "lib/io/csv/guess/decimal_mark.hpp"
#include "lib/io/csv/records.hpp"

namespace tapeflow::io {

/// What the readers of a table's columns share.
struct TableContext {
  const CsvOptions& options;
  std::string date_format;  // The option's, after `checked_date_format`; empty if there is none.
  DecimalMarkGuess decimal;
  std::vector<std::string> names;  // Of every column in the file, with "column1" and so on for unnamed ones.
  Record first_row = {};           // The first row of data.
  // The error message for the first number that has the other decimal mark. It is thrown only after the last row, since
  // that number, or the one that settled the mark, may turn out to be in a column of text.
  std::string decimal_conflict = {};

  /// Such as "line 2, column 3 ('mass')".
  std::string locate(const Cell& cell) const;
};

/// The first cell that is not missing decides what a column holds. A later cell may show that earlier ones were read
/// wrongly, and then the table is read again; that is rare, and costs less than keeping every reading.
class ColumnReader {
 public:
  enum class Kind {
    undecided,  // Every cell so far was missing.
    numbers,
    percentages,
    truth_values,
    dates,
    text,        // The option `text_columns` says what to do with it.
    categories,  // The option `categorical` names it.
  };

  /// `index` counts among the cells of a record. `context` must outlive the reader.
  ColumnReader(TableContext& context, size_t index, std::string name, bool keep_if_blank, Kind kind = Kind::undecided)
      : context_(&context), index_(index), name_(std::move(name)), keep_if_blank_(keep_if_blank), kind_(kind) {}

  size_t index() const { return index_; }
  const std::string& name() const { return name_; }
  Kind kind() const { return kind_; }
  bool has_texts() const { return kind_ == Kind::text || kind_ == Kind::categories; }
  bool is_blank_and_unwanted() const { return kind_ == Kind::undecided && !keep_if_blank_; }
  bool uses_date_format() const { return kind_ == Kind::dates && date_formats_[0] == context_->date_format; }
  /// Whether the option `date_format` made dates of cells that are numbers as well.
  bool takes_numbers_for_dates() const { return uses_date_format() && starts_with_number_; }

  /// The value of the column's cell in `record`: NaN if it is missing, and for a category its code.
  double read(const Record& record) {
    if (takes_shortcut_ && index_ < record.cells.size()) {
      const double value = read_simple_number(record.cells[index_], context_->decimal.mark().value_or('\0'));
      if (is_below_rounded_integers(value)) {
        ++mixture_.values;
        return value;
      }
    }
    return read_any(record);
  }

  /// Whether the fast path, `read_simple_number`, may read its cells.
  bool takes_shortcut() const { return takes_shortcut_; }
  /// Takes note of numbers that were read by that shortcut, but not through `read`.
  void count_values(size_t count) { mixture_.values += count; }

  /// After the last row, throws if the column is neither text nor values, or has values that cannot be told apart.
  void check();
  /// Whether some cells were read in a way that later ones ruled out.
  bool must_read_again() const { return must_read_again_; }
  /// Forgets the cells, and keeps what they showed about the column.
  void restart();

  Categories take_categories() { return std::exchange(categories_, {}); }

 private:
  // The counts that tell text with a few numbers in it from numbers with a few mistakes.
  struct Mixture {
    size_t values = 0;
    size_t words = 0;  // Cells with a letter. Others, such as "-" or "<0.1", are common in columns of numbers.
    std::string first_word = {};
    bool has_two_words = false;  // One word alone, however often, may be a mark for a missing value.
    std::optional<Cell> first_text = {};
  };

  double read_any(const Record& record);
  bool converts_text() const;
  SpacedThousands spaced_thousands() const;
  void decide_kind(std::string_view cell);
  std::optional<double> read_value(const Record& record);
  double choose_reading(const Readings& readings, const Record& record);
  std::optional<double> read_date_cell(const Record& record);
  double read_text(const Record& record);
  void note_large_integer(std::string_view cell);
  void check_large_integers();
  std::string advice_for(const Cell& cell) const;
  [[noreturn]] void fail_not_value(const Cell& cell) const;
  std::string describe_decimal_conflict(const Cell& cell) const;

  TableContext* context_;
  size_t index_;
  std::string name_;
  bool keep_if_blank_;
  Kind kind_;
  Kind kind_of_values_ = Kind::numbers;  // What the column was before it turned to text.
  bool must_read_again_ = false;
  bool starts_with_number_ = false;
  bool starts_with_nan_ = false;  // "nan" or "NaT" came before the cell that decided its kind.
  bool starts_with_nat_ = false;  // "NaT" did, which is no number.
  bool takes_shortcut_ = false;   // It has numbers, and no number stands for a missing value.

  Categories categories_;
  Mixture mixture_;
  std::vector<std::string> date_formats_;   // Those that read every cell so far. The values are those of the first.
  std::optional<Cell> doubtful_date_;       // The first cell on which they differ.
  std::vector<__int128_t> large_integers_;  // Those that float64 may round.
};

}  // namespace tapeflow::io
