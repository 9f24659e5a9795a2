// Tables of numbers in CSV and TSV files.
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
  /// Of shape [rows, columns]. `load_csv` gives float64, with NaN for missing values.
  Tensor values = {};
  /// For each column of categories, its texts in sorted order. The column's values are indices into that list.
  NameMap<std::vector<std::string>> categories = {};

  /// One column, of shape [rows]. If no name matches exactly, the case of ASCII letters is ignored.
  Tensor column(const std::string& name) const;
};

/// What `load_csv` does with a column of text, unless `exclude` or `categorical` names it.
enum class TextColumns : uint8_t { refuse, exclude, categorical };

/// The options of `load_csv`. Names match as in `Table::column`. Unset options are guessed from the file.
struct CsvOptions {
  std::vector<std::string> columns = {};           ///< Read only these, in this order.
  std::vector<std::string> exclude = {};           ///< Read all but these.
  std::vector<std::string> categorical = {};       ///< Read these as categories.
  TextColumns text_columns = TextColumns::refuse;  ///< What to do with any other column of text.
  std::optional<char> separator = {};              ///< The guess is a comma, a semicolon, a tab, a bar or spaces.
  std::optional<char> decimal = {};                ///< '.' or ','. The other one may group thousands, as may spaces.
  std::optional<bool> header = {};                 ///< Whether the first line has the names.
  std::optional<int64_t> first_line = {};          ///< The line on which the table starts, counted from 1.
  std::vector<int64_t> skip_lines = {};            ///< Lines to skip, such as one of units or totals.
  /// The texts that stand for a missing value, as an empty cell does.
  std::vector<std::string> missing = {"NA", "N/A", "n/a", "#N/A", "null", "NULL"};
  std::string date_format = {};  ///< How dates are written, for `strptime`, as in "%d/%m/%Y".
  std::string encoding = {};     ///< The file's encoding, for `iconv`, as in "windows-1252". Unset, it must be UTF-8.
  /// Read dates, percentages, and true and false as numbers even if `text_columns` is set, to which they are text.
  bool convert_text = false;
  bool keep_totals = false;     ///< Read a row that is the sum of others, instead of refusing it.
  bool force_encoding = false;  ///< Use `encoding` even if the file is valid UTF-8, instead of refusing it.
  /// Whether a line like `# sold,,` among rows that start with text is a comment, or else a row with missing values.
  std::optional<bool> padded_comments = {};
};

/// Reads a table. It skips a title above the header, comments, empty rows, and empty columns that have no name. Dates
/// become seconds since 1970 in UTC, 45% becomes 0.45, and true and false become 1 and 0. If the file is ambiguous, or
/// has a ragged row or a bad number, the error names the line and the option that would help.
Table load_csv(const std::string& path, const CsvOptions& options = {});

/// The options of `save_csv`.
struct SaveCsvOptions {
  char separator = ',';  ///< A comma, a semicolon, a tab or a bar.
};

/// Writes a table of any dtype, with a header unless it has no names. The numbers read back exactly. Text that a
/// spreadsheet would take for a formula gets an apostrophe in front, which `load_csv` takes off again.
void save_csv(const std::string& path, const Table& table, const SaveCsvOptions& options = {});

}  // namespace tapeflow::io
#pragma GCC visibility pop
