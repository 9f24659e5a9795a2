// Turning a table's rows into numbers.
#include <algorithm>
#include <cmath>

#include "lib/core/tensor_impl.hpp"
#include "lib/io/csv/cells.hpp"
#include "lib/io/csv/layout.hpp"
#include "lib/io/support/files.hpp"

namespace tapeflow::io {
namespace {

constexpr uint64_t kMaxFileBytes = (uint64_t{2} << 30) - 1;

// A cell that an error may have to point to.
struct Cell {
  int64_t line;
  size_t column;
  std::string text;
};

struct Column {
  enum class Kind { undecided, numbers, text, categories };

  size_t place;  // In the file.
  std::string name;
  bool required;  // Even if it is empty.
  Kind kind = Kind::undecided;
  Cell first_text = {};
  std::map<std::string, size_t, std::less<>> codes = {};  // In order of appearance.
  std::vector<double> values = {};
  std::vector<std::pair<size_t, double>> comma_readings = {};  // By row, for ambiguous cells.
};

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
      : layout_(std::move(layout)), options_(options), decimal_(options.decimal) {
    for (const std::string& name : layout_.names) {
      names_.push_back(name.empty() ? fmt::format("column{}", names_.size() + 1) : name);
      if (!name.empty()) named_width_ = names_.size();
    }
    choose_columns();
  }

  Table read() {
    for_each_record(layout_.source, [&](const Record& record) {
      if (!layout_.has_header || record.line != layout_.source.first_line) add_row(record);
      return true;
    });
    if (ambiguous_ && !decimal_) {
      fail("{}: {} may have a decimal mark or a mark between thousands; pass {{.decimal = '.'}} or {{.decimal = ','}}",
           locate(*ambiguous_), quote(ambiguous_->text));
    }
    drop_unwanted_columns();
    return assemble();
  }

 private:
  void choose_columns() {
    for (const std::string& name : options_.columns) columns_.push_back({find_column(names_, name), name, true});
    if (options_.columns.empty()) {
      std::vector<bool> excluded(names_.size());
      for (const std::string& name : options_.exclude) excluded[find_column(names_, name)] = true;
      for (size_t i = 0; i < names_.size(); ++i) {
        if (!excluded[i]) columns_.push_back({i, names_[i], !layout_.names[i].empty()});
      }
    }
    for (const std::string& name : options_.categorical) {
      const size_t place = find_column(names_, name);
      const auto column = std::find_if(columns_.begin(), columns_.end(), [&](auto& c) { return c.place == place; });
      if (column == columns_.end()) fail("the column {} is in .categorical, but is not to be read", quote(name));
      *column = {place, name, true, Column::Kind::categories};
    }
  }

  void add_row(const Record& record) {
    if (rows_ == 0) {
      first_row_ = record;
      // No row will reach these, and a header can end in any number of them.
      std::erase_if(columns_, [&](const Column& c) { return !c.required && c.place >= record.cells.size(); });
    }
    check_width(record);
    for (Column& column : columns_) {
      const bool present = column.place < record.cells.size() && !record.cells[column.place].empty();
      column.values.push_back(present ? read_cell(record, column) : NAN);
    }
    ++rows_;
  }

  // The header and the rows may differ in their empty cells at the end. Rows may not: there the cells have slipped.
  void check_width(const Record& record) const {
    const size_t width = record.cells.size();
    const bool fits = record.filled() <= names_.size() && width >= named_width_;
    if (fits && width == first_row_.cells.size()) return;
    const size_t expected = fits ? first_row_.cells.size() : names_.size();
    fail(
        "line {}, column {}: the row from {} has a width of {}, and line {} of {}; mend it, or pass {{.skip_lines = "
        "{{{}}}}}{}",
        record.line, std::min(width, expected) + 1, quote(record.cells[0]), width,
        fits ? first_row_.line : layout_.source.first_line, expected, record.line,
        expected == 1 && layout_.source.separator == ',' ? ", or for decimal commas {.separator = ';'}" : "");
  }

  double read_cell(const Record& record, Column& column) {
    const std::string& text = record.cells[column.place];
    if (column.kind == Column::Kind::categories) return code_of(text, column);
    if (is_missing(text, options_)) {
      column.required = true;
      return NAN;
    }
    const Readings readings = read_number(text, /*spaces_group=*/options_.decimal.has_value());
    if (readings.any()) {
      if (column.kind == Column::Kind::text) fail_not_number(column.first_text);
      column.kind = Column::Kind::numbers;
      return choose_reading(readings, record, column);
    }
    if (column.kind != Column::Kind::text) {
      column.first_text = {record.line, column.place, text};
      if (column.kind == Column::Kind::numbers || options_.text_columns == TextColumns::refuse) {
        fail_not_number(column.first_text);
      }
      column.kind = Column::Kind::text;
    }
    return options_.text_columns == TextColumns::categorical ? code_of(text, column) : NAN;
  }

  static double code_of(std::string_view cell, Column& column) {
    const auto entry = column.codes.emplace(unmark_text(cell, Place::body), column.codes.size()).first;
    return static_cast<double>(entry->second);
  }

  // A file has one decimal mark, which the first number that has only one reading settles.
  double choose_reading(const Readings& readings, const Record& record, Column& column) {
    const std::string& text = record.cells[column.place];
    if (!decimal_ && (!readings.with_point || !readings.with_comma)) {
      decimal_ = readings.with_point ? '.' : ',';
      settled_by_ = Cell{record.line, column.place, text};
    }
    if (decimal_) {
      if (const auto value = readings.with(*decimal_)) return *value;
      fail("{}: {} is not a number with the decimal mark '{}', which {}", locate({record.line, column.place, text}),
           quote(text), *decimal_,
           settled_by_
               ? fmt::format("{} on line {} has; use one mark throughout", quote(settled_by_->text), settled_by_->line)
               : "the option .decimal gives");
    }
    if (text.find_first_of(".,") != std::string::npos) {
      column.comma_readings.emplace_back(rows_, *readings.with_comma);
      // Who separates cells with commas writes decimal points, unless the file shows otherwise.
      const bool is_usual = layout_.source.separator == ',' && names_.size() > 1 && text.find(',') == std::string::npos;
      if (!is_usual && !ambiguous_) ambiguous_ = Cell{record.line, column.place, text};
    }
    return *readings.with_point;
  }

  std::string locate(const Cell& cell) const {
    return fmt::format("line {}, column {} ({})", cell.line, cell.column + 1, quote(names_[cell.column]));
  }

  [[noreturn]] void fail_not_number(const Cell& cell) const {
    std::string advice =
        "if it means no value, add it to .missing; if the column is text, name it in .exclude or .categorical";
    if (read_number(cell.text, /*spaces_group=*/true).any()) {
      advice = "if its spaces group thousands, pass .decimal; if they separate cells, {.separator = ' '}";
    } else if (names_.size() == 1 && read_number(cell.text.substr(0, cell.text.find(' '))).any()) {
      advice = "if spaces separate the cells, pass {.separator = ' '}";
    } else if (cell.line == first_row_.line && !has_number(first_row_)) {
      advice = fmt::format(
          "if the line has units, pass {{.skip_lines = {{{0}}}}}, and if it is the real header, "
          "{{.first_line = {0}}}; if the column is text, name it in .exclude or .categorical",
          cell.line);
    }
    fail("{}: {} is not a number; {}", locate(cell), quote(cell.text), advice);
  }

  void drop_unwanted_columns() {
    const auto is_blank = [](const Column& column) {
      return !column.required && column.kind == Column::Kind::undecided;
    };
    while (!columns_.empty() && is_blank(columns_.back())) columns_.pop_back();
    // Without a header columns are known by their place, so blank ones between others stay.
    std::erase_if(columns_, [&](const Column& column) {
      return (layout_.has_header && is_blank(column)) ||
             (column.kind == Column::Kind::text && options_.text_columns == TextColumns::exclude);
    });
  }

  // Renumbers the column's categories in sorted order, and gives them.
  static std::vector<std::string> sort_categories(Column& column) {
    std::vector<std::string> texts;
    std::vector<double> sorted_code(column.codes.size());
    for (const auto& [text, code] : column.codes) {
      sorted_code[code] = static_cast<double>(texts.size());
      texts.push_back(text);
    }
    for (double& value : column.values) {
      if (!std::isnan(value)) value = sorted_code[static_cast<size_t>(value)];
    }
    return texts;
  }

  Table assemble() {
    std::map<std::string_view, int> uses;
    for (const Column& column : columns_) ++uses[column.name];
    Table table{.values = allocate_tensor(float64, {rows_, columns_.size()})};
    for (Column& column : columns_) {
      if (column.kind == Column::Kind::text || column.kind == Column::Kind::categories) {
        // Its categories are found by its name.
        if (uses[column.name] > 1)
          fail("a column of text and another are both called {}; rename one", quote(column.name));
        table.categories[column.name] = sort_categories(column);
      }
      if (decimal_ == ',') {
        for (const auto& [row, value] : column.comma_readings) column.values[row] = value;
      }
      table.columns.push_back(column.name);
    }
    auto* out = mutable_data<double>(table.values);
    for (size_t row = 0; row < rows_; ++row) {
      for (const Column& column : columns_) *out++ = column.values[row];
    }
    return table;
  }

  const CsvLayout layout_;
  const CsvOptions& options_;
  std::vector<std::string> names_;
  size_t named_width_ = 0;  // Up to the last column that has a name in the file.
  std::vector<Column> columns_;
  size_t rows_ = 0;
  Record first_row_;
  std::optional<char> decimal_;
  std::optional<Cell> settled_by_;
  std::optional<Cell> ambiguous_;
};

}  // namespace

Table load_csv(const std::string& path, const CsvOptions& options) {
  return with_context(path, [&] {
    CsvOptions sorted = options;
    std::sort(sorted.skip_lines.begin(), sorted.skip_lines.end());
    check_options(sorted);
    const std::string file = read_file(path, kMaxFileBytes);
    return TableReader(find_layout(file, sorted), sorted).read();
  });
}

}  // namespace tapeflow::io
