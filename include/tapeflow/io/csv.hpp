// Reading and writing tables in CSV and TSV files.
//
// See docs/guide/csv.md for examples, and docs/reference/csv.md for the exact rules.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tapeflow/io/name_map.hpp"
#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::io {

/// Named columns of numbers.
struct Table {
  /// The column names. A column with no name in its file is called "column1", "column2" and so on, by its position.
  std::vector<std::string> columns = {};
  Tensor values = {};  ///< The cells, [rows, columns]. From `load_csv` they are float64, with NaN for missing values.
  /// For each categorical column, its distinct texts in sorted order. The column's values are indices into that list.
  NameMap<std::vector<std::string>> categories = {};

  /// Returns one column, of shape [rows]. If no name matches exactly, the case of ASCII letters is ignored. Throws if
  /// there is no such column.
  Tensor column(const std::string& name) const;
};

/// What `load_csv` does with a column of text, unless the option `exclude` or `categorical` names it.
enum class TextColumns : uint8_t {
  refuse,       ///< Throws an Error that names the column.
  exclude,      ///< Leaves the column out.
  categorical,  ///< Reads the column as categories.
};

/// The options of `load_csv`. Column names match as in `Table::column`. What is not set is inferred from the file.
struct CsvOptions {
  std::vector<std::string> columns = {};           ///< Read only these columns, in this order.
  std::vector<std::string> exclude = {};           ///< Read all columns but these. Give this or `columns`, not both.
  std::vector<std::string> categorical = {};       ///< Read these columns as categories.
  TextColumns text_columns = TextColumns::refuse;  ///< What to do with any other column of text.
  /// The character between cells. A comma, a semicolon, a tab, a bar or spaces can be inferred.
  std::optional<char> separator = {};
  /// The decimal mark, '.' or ','. The other one may group thousands, as may spaces.
  std::optional<char> decimal = {};
  std::optional<bool> header = {};         ///< Whether the table's first line holds the column names.
  std::optional<int64_t> first_line = {};  ///< The line on which the table starts, counted from 1.
  std::vector<int64_t> skip_lines = {};    ///< The numbers of lines to skip, such as one of units or totals.
  /// The texts that stand for a missing value, as an empty cell does.
  std::vector<std::string> missing = {"NA", "N/A", "n/a", "#N/A", "null", "NULL"};
  std::string date_format = {};  ///< How dates are written, for `strptime`, as in "%d/%m/%Y".
  std::string encoding = {};     ///< The file's encoding, for `iconv`, as in "windows-1252". Unset, it must be UTF-8.
  /// Whether to read dates, percentages, and true and false as numbers even if `text_columns` is set. Otherwise that
  /// option treats them as text.
  bool convert_text = false;
  bool keep_totals = false;  ///< Whether to read a row that looks like the total of others. By default it throws.
  /// Whether to use `encoding` even for a file that is valid UTF-8 and not plain ASCII. By default that throws.
  bool force_encoding = false;
  /// Whether a line like `# sold,,` among rows that start with text is a comment, or else a row with missing values.
  std::optional<bool> padded_comments = {};
};

/// Reads a table from a CSV or TSV file. It skips a title above the header, comments, empty rows, and empty columns
/// that have no name. Dates become seconds since 1970 in UTC, 45% becomes 0.45, and true and false become 1 and 0.
///
/// Throws if the file is ambiguous, or has a ragged row or a bad number. The error names the line, and the option that
/// would help.
Table load_csv(const std::string& path, const CsvOptions& options = {});

/// The options of `save_csv`.
struct SaveCsvOptions {
  char separator = ',';  ///< The character between cells: a comma, a semicolon, a tab or a bar.
};

/// Writes a table of any dtype, with a header unless it has no names. The numbers read back exactly. Text that a
/// spreadsheet would take for a formula gets an apostrophe in front, which `load_csv` takes off again.
void save_csv(const std::string& path, const Table& table, const SaveCsvOptions& options = {});

}  // namespace tapeflow::io
#pragma GCC visibility pop
