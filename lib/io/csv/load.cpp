// load_csv: turning the rows of a table, once layout.hpp has found it, into numbers and categories.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "lib/core/tensor_impl.hpp"
#include "lib/io/csv/column_reader.hpp"
#include "lib/io/csv/columns.hpp"
#include "lib/io/csv/dates.hpp"
#include "lib/io/csv/guess/totals.hpp"
#include "lib/io/csv/layout.hpp"
#include "lib/io/csv/lines.hpp"
#include "lib/io/csv/plain_rows.hpp"
#include "lib/io/csv/row_store.hpp"

namespace tapeflow::io {
namespace {

using Kind = ColumnReader::Kind;

// `options.skip_lines` must be sorted.
void check_options(const CsvOptions& options) {
  if (!options.columns.empty() && !options.exclude.empty()) fail("pass .columns or .exclude, not both");
  if (options.force_encoding && options.encoding.empty()) fail(".force_encoding needs an .encoding");
  if (options.decimal && options.decimal != '.' && options.decimal != ',') {
    fail(".decimal must be '.' or ',', not {}", quote({&*options.decimal, 1}));
  }
  if (options.first_line.value_or(1) < 1 || (!options.skip_lines.empty() && options.skip_lines.front() < 1)) {
    fail(".first_line and .skip_lines count lines from 1");
  }
}

[[noreturn]] void fail_with_subtotals(std::span<const int64_t> lines) {
  constexpr size_t kMostShown = 20;
  std::string shown = fmt::format("{}", fmt::join(lines.first(std::min(lines.size(), kMostShown)), ", "));
  if (lines.size() > kMostShown) shown += ", ...";
  fail(
      "line {} looks like a row of totals, with the sum of the rows next to it; pass {{.skip_lines = {{{}}}}} to "
      "leave such rows out, or {{.keep_totals = true}} to read them",
      lines[0], shown);
}

class TableReader {
 public:
  TableReader(CsvLayout layout, const CsvOptions& options)
      : layout_(std::move(layout)),
        options_(options),
        context_{.options = options,
                 .date_format = options.date_format.empty() ? "" : checked_date_format(options.date_format),
                 .decimal = unsettled_decimal_mark(),
                 .names = layout_.names} {
    name_columns();
    choose_columns();
    mark_categorical_columns();
    const auto is_first = [](const ColumnReader& column) { return column.index() == 0; };
    layout_.comments.allow_text_in_first_column(options.text_columns != TextColumns::refuse ||
                                                std::none_of(columns_.begin(), columns_.end(), is_first));
  }

  Table read() {
    read_rows();
    while (prepare_to_read_again()) read_rows();
    if (const Cell* doubtful = context_.decimal.doubtful_cell()) {
      fail("{}: {} may have a decimal mark or a mark between thousands; pass {{.decimal = '.'}} or {{.decimal = ','}}",
           context_.locate(*doubtful), quote(doubtful->text));
    }
    check_date_format_is_used();
    check_date_format_spares_numbers();

    const std::vector<size_t> wanted = wanted_columns();
    Table table = assemble(wanted);
    if (!options_.keep_totals) check_has_no_totals(table, wanted);
    return table;
  }

 private:
  DecimalMarkGuess unsettled_decimal_mark() const {
    return {options_.decimal, layout_.source.separator, layout_.names.size()};
  }

  void name_columns() {
    for (size_t i = 0; i < context_.names.size(); ++i) {
      if (context_.names[i].empty()) {
        context_.names[i] = fmt::format("column{}", i + 1);
      } else {
        named_width_ = i + 1;
      }
    }
  }

  void choose_columns() {
    const std::vector<std::string>& names = context_.names;
    if (!options_.columns.empty()) {
      for (const std::string& name : options_.columns) {
        columns_.emplace_back(context_, find_column(names, name), name, /*keep_if_blank=*/true);
      }
      return;
    }

    std::vector<bool> excluded(names.size());
    excluded[0] = layout_.skips_first_column && matching_columns(options_.categorical, names[0]).empty();
    for (const std::string& name : options_.exclude) excluded[find_column(names, name)] = true;
    for (size_t i = 0; i < names.size(); ++i) {
      const bool is_named_in_file = !layout_.names[i].empty();
      if (!excluded[i]) columns_.emplace_back(context_, i, names[i], /*keep_if_blank=*/is_named_in_file);
    }
  }

  void mark_categorical_columns() {
    for (const std::string& name : options_.categorical) {
      const size_t index = find_column(context_.names, name);
      const auto is_it = [&](const ColumnReader& chosen) { return chosen.index() == index; };
      const auto column = std::find_if(columns_.begin(), columns_.end(), is_it);
      if (column == columns_.end()) fail("the column {} is in .categorical, but is not to be read", quote(name));
      *column = ColumnReader(context_, index, name, /*keep_if_blank=*/true, Kind::categories);
      if (index == 0) layout_.comments.expect_text_in_first_column();
    }
  }

  void read_rows() {
    rows_ = {};
    totals_ = {};
    const auto visit = [&](const Record& record) {
      const bool is_header = layout_.has_header && record.line == layout_.source.first_line;
      // A lone "" is a missing value in a table of one column, and an empty line in any other.
      const bool is_empty_line = context_.names.size() > 1 && record.filled_width() == 0;
      if (!is_header && !is_empty_line && !layout_.comments.is_comment(record)) add_row(record);
      return true;
    };
    for_each_record(layout_.source, visit,
                    [&](std::string_view lines, int64_t lines_above) { return add_plain_rows(lines, lines_above); });
    for (ColumnReader& column : columns_) column.check();
  }

  // Returns false if every cell was read in the way that the whole file calls for.
  bool prepare_to_read_again() {
    const auto has_changed = [](const ColumnReader& column) { return column.must_read_again(); };
    if (std::any_of(columns_.begin(), columns_.end(), has_changed)) {
      context_.decimal = unsettled_decimal_mark();  // A number in a column of text may have settled it.
      context_.decimal_conflict.clear();
    } else if (!context_.decimal_conflict.empty()) {
      fail("{}", context_.decimal_conflict);
    } else if (context_.decimal.changes_earlier_cells()) {
      context_.decimal = DecimalMarkGuess(',', layout_.source.separator, layout_.names.size());
    } else {
      return false;
    }
    for (ColumnReader& column : columns_) column.restart();
    return true;
  }

  void add_row(const Record& record) {
    if (rows_.size() == 0) {
      context_.first_row = record.kept();
      // A header may end in any number of empty cells. Storing a value for each in every row could exhaust memory.
      std::erase_if(columns_, [&](const ColumnReader& column) {
        return column.is_blank_and_unwanted() && column.index() >= record.cells.size();
      });
    }
    check_width(record);

    double* values = rows_.room_for(1, columns_.size());
    for (ColumnReader& column : columns_) *values++ = column.read(record);
    rows_.keep(1);
    totals_.observe(record);
  }

  // Whether the rows so far show that a row's cells, as they stand, are the table's numbers.
  bool reads_all_cells_as_numbers() const {
    if (rows_.size() == 0 || columns_.size() != context_.first_row.cells.size()) return false;
    for (size_t i = 0; i < columns_.size(); ++i) {
      if (columns_[i].index() != i || !columns_[i].takes_shortcut()) return false;
    }
    return true;
  }

  // Adds all the lines or none, and returns how many.
  int64_t add_plain_rows(std::string_view lines, int64_t lines_above) {
    if (!reads_all_cells_as_numbers()) return 0;
    const PlainRowFormat format{.options = options_,
                                .width = columns_.size(),
                                .separator = layout_.source.separator,
                                .decimal_mark = context_.decimal.mark().value_or('\0')};
    const std::optional<PlainRows> rows = read_plain_rows(lines, format, rows_);
    if (!rows) return 0;
    for (size_t i = 0; i < columns_.size(); ++i) columns_[i].count_values(rows->count - rows->missing_by_column[i]);
    const auto count = static_cast<int64_t>(rows->count);
    totals_.observe_rows_of_numbers(rows->count, lines_above + count);
    return count;
  }

  // The header may have more or fewer empty cells at its end than the rows. The rows must all have the same width,
  // because a difference there suggests that cells have shifted into the wrong columns.
  void check_width(const Record& record) const {
    const Record& first_row = context_.first_row;
    const size_t width = record.cells.size();
    const bool fits_names = record.filled_width() <= context_.names.size() && width >= named_width_;
    if (!fits_names) {
      fail_ragged(record, layout_.has_header ? layout_.source.first_line : first_row.line, context_.names.size());
    }
    if (width != first_row.cells.size()) fail_ragged(record, first_row.line, first_row.cells.size());
  }

  void check_date_format_is_used() const {
    const auto uses_it = [](const ColumnReader& column) { return column.uses_date_format(); };
    const auto is_blank = [](const ColumnReader& column) { return column.kind() == Kind::undecided; };
    if (options_.date_format.empty() || std::any_of(columns_.begin(), columns_.end(), uses_it)) return;
    if (std::any_of(columns_.begin(), columns_.end(), is_blank)) return;  // That may be the column of dates.
    fail("no column that is read has dates in the .date_format {}", quote(options_.date_format));
  }

  // A format like "%Y" fits prices as well as years.
  void check_date_format_spares_numbers() const {
    const auto takes_numbers = [](const ColumnReader& column) { return column.takes_numbers_for_dates(); };
    const auto first = std::find_if(columns_.begin(), columns_.end(), takes_numbers);
    if (first == columns_.end()) return;
    const auto second = std::find_if(first + 1, columns_.end(), takes_numbers);
    if (second == columns_.end()) return;
    fail(
        "the .date_format {} fits the numbers in both {} and {}, which may not both be dates; read each column of "
        "dates on its own, with .columns, and the others without .date_format",
        quote(options_.date_format), quote(first->name()), quote(second->name()));
  }

  // The indices in `columns_` of those that the table gets.
  std::vector<size_t> wanted_columns() const {
    size_t end = columns_.size();
    while (end > 0 && columns_[end - 1].is_blank_and_unwanted()) --end;
    std::vector<size_t> wanted;
    for (size_t i = 0; i < end; ++i) {
      // Without a header, columns are known by their position, so blank ones stay unless they are at the end.
      if (layout_.has_header && columns_[i].is_blank_and_unwanted()) continue;
      if (options_.text_columns == TextColumns::exclude && columns_[i].kind() == Kind::text) continue;
      wanted.push_back(i);
    }
    return wanted;
  }

  Table assemble(const std::vector<size_t>& wanted) {
    std::map<std::string_view, int> columns_by_name;
    for (const size_t i : wanted) ++columns_by_name[columns_[i].name()];

    Table table{.values = allocate_tensor(float64, {rows_.size(), wanted.size()})};
    std::vector<std::vector<uint32_t>> sorted_codes(columns_.size());  // Empty for a column without categories.
    for (const size_t i : wanted) {
      const std::string& name = columns_[i].name();
      table.columns.push_back(name);
      if (!columns_[i].has_texts()) continue;
      // `Table::categories` is keyed by name, so the name must be unique.
      if (columns_by_name[name] > 1) fail("a column of text and another are both called {}; rename one", quote(name));
      Categories::Sorted sorted = columns_[i].take_categories().sorted();
      table.categories[name] = std::move(sorted.texts);
      sorted_codes[i] = std::move(sorted.places);
    }

    double* values = mutable_data<double>(table.values);
    prefer_huge_pages(values, table.values.size());
    rows_.drain([&](size_t index, const double* row) {
      double* out = values + index * wanted.size();
      for (const size_t i : wanted) {
        const bool is_code = !sorted_codes[i].empty() && !std::isnan(row[i]);
        *out++ = is_code ? sorted_codes[i][static_cast<size_t>(row[i])] : row[i];
      }
    });
    return table;
  }

  void check_has_no_totals(const Table& table, const std::vector<size_t>& wanted) const {
    std::vector<size_t> summable;
    for (size_t i = 0; i < wanted.size(); ++i) {
      const Kind kind = columns_[wanted[i]].kind();
      if (kind == Kind::numbers || kind == Kind::percentages) summable.push_back(i);
    }
    if (const std::vector<int64_t> lines = totals_.lines_of_subtotals(table.values, summable); !lines.empty()) {
      fail_with_subtotals(lines);
    }
    if (const std::optional<int64_t> line = totals_.line_of_totals(table.values, summable)) {
      fail(
          "line {0} looks like a row of totals, with the sum of the other rows; pass {{.skip_lines = {{{0}}}}} to "
          "leave it out, or {{.keep_totals = true}} to read it",
          *line);
    }
  }

  [[noreturn]] void fail_ragged(const Record& record, int64_t model_line, size_t model_width) const {
    const size_t width = record.cells.size();
    const size_t first_odd_column = std::min(width, model_width) + 1;
    std::string more_advice;
    if (model_width == 1 && layout_.source.separator == ',') {
      more_advice = ", or for decimal commas {.separator = ';'}";
    } else if (rows_.size() == 0) {
      more_advice = fmt::format(", or, if the table starts here, {{.first_line = {}}}", record.line);
    }
    if (record.separator == ' ') {
      more_advice += "; between spaces, a missing value needs a mark such as NA, and a name with a space needs quotes";
    }
    fail(
        "line {}, column {}: the row from {} has a width of {}, and line {} of {}; mend it, or pass {{.skip_lines = "
        "{{{}}}}}{}",
        record.line, first_odd_column, quote(record.cells[0]), width, model_line, model_width, record.line,
        more_advice);
  }

  CsvLayout layout_;
  const CsvOptions& options_;
  TableContext context_;
  size_t named_width_ = 0;             // The number of columns up to the last that has a name in the file.
  std::vector<ColumnReader> columns_;  // Only those that are read.
  RowStore rows_;
  TotalsGuess totals_;
};

Table read_table(InputFile* file, std::string_view text, const CsvOptions& options) {
  try {
    return TableReader(find_csv_layout(file, text, options), options).read();
  } catch (const Error& error) {
    if (!seems_no_table(file, text, options)) throw;
    fail_in("it seems to be no table, since most of its lines are not rows of one width. Read as one", error);
  }
}

}  // namespace

Table load_csv(const std::string& path, const CsvOptions& options) {
  return with_context(path, [&] {
    CsvOptions sorted = options;
    std::sort(sorted.skip_lines.begin(), sorted.skip_lines.end());
    check_options(sorted);
    InputFile file(path);
    if (options.encoding.empty()) return read_table(&file, "", sorted);
    return read_table(nullptr, read_as_utf8(file, options.encoding, options.force_encoding), sorted);
  });
}

}  // namespace tapeflow::io
