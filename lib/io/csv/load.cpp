// load_csv: turning the rows of a table, once layout.hpp has found it, into numbers and categories.
#include <algorithm>
#include <cmath>
#include <map>

#include "lib/core/tensor_impl.hpp"
#include "lib/io/csv/columns.hpp"
#include "lib/io/csv/guess_decimal_mark.hpp"
#include "lib/io/csv/layout.hpp"
#include "lib/io/csv/numbers.hpp"
#include "lib/io/csv/text_mark.hpp"
#include "lib/io/support/files.hpp"

namespace tapeflow::io {
namespace {

constexpr uint64_t kMaxFileBytes = (uint64_t{2} << 30) - 1;  // The limit of `valid_utf8_bytes`.

// A column that is being read.
struct Column {
  enum class Kind {
    undecided,   // Every cell so far was missing.
    numbers,     // It has a number.
    text,        // It has text, and the option `text_columns` says what to do with it.
    categories,  // The option `categorical` names it.
  };

  struct CommaReading {
    size_t row;
    double value;
  };

  size_t index;  // Among the cells of a record.
  std::string name;
  bool keep_if_blank;
  Kind kind = Kind::undecided;
  std::vector<double> values = {};

  Cell first_text = {};
  // The code of each category. Codes are given in order of appearance, and `sort_categories` renumbers them.
  std::map<std::string, size_t, std::less<>> codes = {};
  // Until the decimal mark is known, `values` has the readings with a point. These are the readings with a comma, which
  // overwrite them if the mark turns out to be the comma.
  std::vector<CommaReading> comma_readings = {};

  bool is_blank_and_unwanted() const { return kind == Kind::undecided && !keep_if_blank; }

  double category_code(std::string_view cell) {
    const size_t next_code = codes.size();
    const auto entry = codes.emplace(unmark_text(cell, TablePart::body), next_code).first;
    return static_cast<double>(entry->second);
  }

  // Renumbers the categories in sorted order, and returns their texts.
  std::vector<std::string> sort_categories() {
    std::vector<std::string> texts;
    std::vector<double> sorted_code(codes.size());
    for (const auto& [text, code] : codes) {
      sorted_code[code] = static_cast<double>(texts.size());
      texts.push_back(text);
    }
    for (double& value : values) {
      if (!std::isnan(value)) value = sorted_code[static_cast<size_t>(value)];
    }
    return texts;
  }

  void use_comma_readings() {
    for (const CommaReading& reading : comma_readings) values[reading.row] = reading.value;
  }
};

// `options.skip_lines` must be sorted.
void check_options(const CsvOptions& options) {
  if (!options.columns.empty() && !options.exclude.empty()) fail("pass .columns or .exclude, not both");
  if (options.decimal && options.decimal != '.' && options.decimal != ',') {
    fail(".decimal must be '.' or ',', not {}", quote({&*options.decimal, 1}));
  }
  if (options.first_line.value_or(1) < 1 || (!options.skip_lines.empty() && options.skip_lines.front() < 1)) {
    fail(".first_line and .skip_lines count lines from 1");
  }
}

class TableReader {
 public:
  TableReader(CsvLayout layout, const CsvOptions& options)
      : layout_(std::move(layout)),
        options_(options),
        decimal_(options.decimal, layout_.source.separator, layout_.names.size()) {
    name_columns();
    choose_columns();
    mark_categorical_columns();
  }

  Table read() {
    for_each_record(layout_.source, [&](const Record& record) {
      const bool is_header = layout_.has_header && record.line == layout_.source.first_line;
      if (!is_header) add_row(record);
      return true;
    });
    if (const Cell* doubtful = decimal_.doubtful_cell()) {
      fail("{}: {} may have a decimal mark or a mark between thousands; pass {{.decimal = '.'}} or {{.decimal = ','}}",
           locate(*doubtful), quote(doubtful->text));
    }
    drop_unwanted_columns();
    return assemble();
  }

 private:
  void name_columns() {
    names_ = layout_.names;
    for (size_t i = 0; i < names_.size(); ++i) {
      if (names_[i].empty()) {
        names_[i] = fmt::format("column{}", i + 1);
      } else {
        named_width_ = i + 1;
      }
    }
  }

  void choose_columns() {
    if (!options_.columns.empty()) {
      for (const std::string& name : options_.columns) {
        columns_.push_back({.index = find_column(names_, name), .name = name, .keep_if_blank = true});
      }
      return;
    }

    std::vector<bool> excluded(names_.size());
    for (const std::string& name : options_.exclude) excluded[find_column(names_, name)] = true;
    for (size_t i = 0; i < names_.size(); ++i) {
      const bool is_named_in_file = !layout_.names[i].empty();
      if (!excluded[i]) columns_.push_back({.index = i, .name = names_[i], .keep_if_blank = is_named_in_file});
    }
  }

  void mark_categorical_columns() {
    for (const std::string& name : options_.categorical) {
      const size_t index = find_column(names_, name);
      const auto column =
          std::find_if(columns_.begin(), columns_.end(), [&](const Column& chosen) { return chosen.index == index; });
      if (column == columns_.end()) fail("the column {} is in .categorical, but is not to be read", quote(name));
      *column = {.index = index, .name = name, .keep_if_blank = true, .kind = Column::Kind::categories};
    }
  }

  void add_row(const Record& record) {
    if (rows_ == 0) {
      first_row_ = record;
      // A header may end in any number of empty cells. Storing a value for each in every row could exhaust memory.
      const auto is_beyond_the_rows = [&](const Column& column) {
        return !column.keep_if_blank && column.index >= record.cells.size();
      };
      std::erase_if(columns_, is_beyond_the_rows);
    }
    check_width(record);

    for (Column& column : columns_) {
      const bool present = column.index < record.cells.size() && !record.cells[column.index].empty();
      column.values.push_back(present ? read_cell(record, column) : NAN);
    }
    ++rows_;
  }

  // The header may have more or fewer empty cells at its end than the rows. The rows must all have the same width,
  // because a difference there suggests that cells have shifted into the wrong columns.
  void check_width(const Record& record) const {
    const size_t width = record.cells.size();
    const bool fits_names = record.filled_width() <= names_.size() && width >= named_width_;
    if (!fits_names) fail_ragged(record, layout_.source.first_line, names_.size());
    if (width != first_row_.cells.size()) fail_ragged(record, first_row_.line, first_row_.cells.size());
  }

  // The value of a cell that is not empty.
  double read_cell(const Record& record, Column& column) {
    const std::string& text = record.cells[column.index];
    if (column.kind == Column::Kind::categories) return column.category_code(text);
    if (is_missing(text, options_)) {
      column.keep_if_blank = true;
      return NAN;
    }

    const SpacedThousands spaced = options_.decimal ? SpacedThousands::accept : SpacedThousands::refuse;
    const Readings readings = read_number(text, spaced);
    return readings.any() ? read_number_cell(readings, record, column) : read_text_cell(record, column);
  }

  double read_number_cell(const Readings& readings, const Record& record, Column& column) {
    if (column.kind == Column::Kind::text) fail_not_number(column.first_text);
    column.kind = Column::Kind::numbers;

    const bool is_ambiguous = decimal_.observe(readings, record, column.index);
    if (const std::optional<char> mark = decimal_.mark()) {
      const std::optional<double> value = readings.with(*mark);
      if (!value) fail_other_decimal_mark(record.cell_at(column.index), *mark);
      return *value;
    }

    if (is_ambiguous) column.comma_readings.push_back({.row = rows_, .value = *readings.with_comma});
    return *readings.with_point;
  }

  double read_text_cell(const Record& record, Column& column) const {
    if (column.kind != Column::Kind::text) {
      column.first_text = record.cell_at(column.index);
      if (column.kind == Column::Kind::numbers || options_.text_columns == TextColumns::refuse) {
        fail_not_number(column.first_text);
      }
      column.kind = Column::Kind::text;
    }
    if (options_.text_columns != TextColumns::categorical) return NAN;
    return column.category_code(record.cells[column.index]);
  }

  void drop_unwanted_columns() {
    while (!columns_.empty() && columns_.back().is_blank_and_unwanted()) columns_.pop_back();
    // Without a header, columns are known by their position, so blank ones stay unless they are at the end.
    if (layout_.has_header) {
      std::erase_if(columns_, [](const Column& column) { return column.is_blank_and_unwanted(); });
    }
    if (options_.text_columns == TextColumns::exclude) {
      std::erase_if(columns_, [](const Column& column) { return column.kind == Column::Kind::text; });
    }
  }

  Table assemble() {
    std::map<std::string_view, int> columns_by_name;
    for (const Column& column : columns_) ++columns_by_name[column.name];

    Table table{.values = allocate_tensor(float64, {rows_, columns_.size()})};
    for (Column& column : columns_) {
      if (column.kind == Column::Kind::text || column.kind == Column::Kind::categories) {
        // `Table::categories` is keyed by name, so the name must be unique.
        if (columns_by_name[column.name] > 1) {
          fail("a column of text and another are both called {}; rename one", quote(column.name));
        }
        table.categories[column.name] = column.sort_categories();
      }
      if (decimal_.mark() == ',') column.use_comma_readings();
      table.columns.push_back(column.name);
    }

    double* out = mutable_data<double>(table.values);
    for (size_t row = 0; row < rows_; ++row) {
      for (const Column& column : columns_) *out++ = column.values[row];
    }
    return table;
  }

  std::string locate(const Cell& cell) const {
    return fmt::format("line {}, column {} ({})", cell.line, cell.column + 1, quote(names_[cell.column]));
  }

  [[noreturn]] void fail_ragged(const Record& record, int64_t model_line, size_t model_width) const {
    const size_t width = record.cells.size();
    const size_t first_odd_column = std::min(width, model_width) + 1;
    const bool may_have_decimal_commas = model_width == 1 && layout_.source.separator == ',';
    const char* more_advice = may_have_decimal_commas ? ", or for decimal commas {.separator = ';'}" : "";
    fail(
        "line {}, column {}: the row from {} has a width of {}, and line {} of {}; mend it, or pass {{.skip_lines = "
        "{{{}}}}}{}",
        record.line, first_odd_column, quote(record.cells[0]), width, model_line, model_width, record.line,
        more_advice);
  }

  [[noreturn]] void fail_other_decimal_mark(const Cell& cell, char mark) const {
    std::string origin = "the option .decimal gives";
    if (const std::optional<Cell>& earlier = decimal_.settled_by()) {
      origin = fmt::format("{} on line {} has; use one mark throughout", quote(earlier->text), earlier->line);
    }
    fail("{}: {} is not a number with the decimal mark '{}', which {}", locate(cell), quote(cell.text), mark, origin);
  }

  [[noreturn]] void fail_not_number(const Cell& cell) const {
    fail("{}: {} is not a number; {}", locate(cell), quote(cell.text), advice_for_text(cell));
  }

  std::string advice_for_text(const Cell& cell) const {
    if (may_be_number(cell.text)) {
      return "if its spaces group thousands, pass .decimal; if they separate cells, {.separator = ' '}";
    }
    const std::string first_word = cell.text.substr(0, cell.text.find(' '));
    if (names_.size() == 1 && read_number(first_word).any()) {
      return "if spaces separate the cells, pass {.separator = ' '}";
    }
    if (cell.line == first_row_.line && !first_row_.has_number()) {
      return fmt::format(
          "if the line has units, pass {{.skip_lines = {{{0}}}}}, and if it is the real header, "
          "{{.first_line = {0}}}; if the column is text, name it in .exclude or .categorical",
          cell.line);
    }
    return "if it means no value, add it to .missing; if the column is text, name it in .exclude or .categorical";
  }

  const CsvLayout layout_;
  const CsvOptions& options_;
  DecimalMarkGuess decimal_;
  std::vector<std::string> names_;  // Of every column in the file, with "column1" and so on for unnamed ones.
  size_t named_width_ = 0;          // The number of columns up to the last that has a name in the file.
  std::vector<Column> columns_;     // Only those that are read.
  size_t rows_ = 0;
  Record first_row_;  // The first row of data.
};

}  // namespace

Table load_csv(const std::string& path, const CsvOptions& options) {
  return with_context(path, [&] {
    CsvOptions sorted = options;
    std::sort(sorted.skip_lines.begin(), sorted.skip_lines.end());
    check_options(sorted);
    const std::string file = read_file(path, kMaxFileBytes);
    return TableReader(find_csv_layout(file, sorted), sorted).read();
  });
}

}  // namespace tapeflow::io
