// Writing a table to a CSV file.
#include "tapeflow/io/csv.hpp"

#include <cmath>

#include "lib/core/tensor_impl.hpp"
#include "lib/io/csv/columns.hpp"
#include "lib/io/csv/numbers.hpp"
#include "lib/io/csv/syntax.hpp"
#include "lib/io/csv/text_mark.hpp"
#include "lib/io/support/atomic_file.hpp"

namespace tapeflow::io {
namespace {

constexpr size_t kBytesPerWrite = 64 << 10;

// Every separator counts, and not only the one in use, so that none can mislead the reader's guess.
bool needs_quotes(std::string_view cell) {
  return cell.find_first_of(kSeparators) != std::string_view::npos ||
         cell.find_first_of("\"\r\n") != std::string_view::npos;
}

std::string in_quotes(std::string_view cell) {
  std::string quoted = "\"";
  for (const char letter : cell) {
    if (letter == '"') quoted += '"';
    quoted += letter;
  }
  return quoted + '"';
}

std::string text_cell(std::string_view text, TablePart part) {
  if (!is_utf8_text(text)) fail("{} is not UTF-8 text", quote(text));
  std::string cell = mark_as_text(text, part);
  // The reader refuses a file that starts like JSON or XML.
  const bool may_pass_for_markup = part == TablePart::header && trim(cell).find_first_of("[{<") == 0;
  if (needs_quotes(cell) || may_pass_for_markup) return in_quotes(cell);
  return cell;
}

// A cell holds one real number, so a dtype of any other kind is refused instead of being converted.
Values<double> as_doubles(const Tensor& values) {
  const DType dtype = values.dtype();
  const bool is_real = is_floating(dtype) || is_integer(dtype) || dtype == boolean;
  if (!is_real) tapeflow::detail::refuse_dtype("save_csv", dtype);
  return convert_tensor(values, float64).values<double>();
}

// Turns a table's values into the text of their cells.
class CellFormatter {
 public:
  explicit CellFormatter(const Table& table)
      : table_(table), width_(table.values.shape()[1]), numbers_(as_doubles(table.values)), categories_(width_) {
    if (table.values.dtype() == int64) exact_integers_ = table.values.values<int64_t>();
    for (const auto& [name, texts] : table.categories) {
      const size_t column = find_column(table.columns, name);
      categories_[column] = &texts;
    }
  }

  std::string cell(size_t row, size_t column) const {
    const size_t index = row * width_ + column;
    if (categories_[column] != nullptr) return category_cell(numbers_[index], column);
    if (exact_integers_) return std::to_string((*exact_integers_)[index]);
    return write_number(numbers_[index]);
  }

 private:
  std::string category_cell(double code, size_t column) const {
    if (std::isnan(code)) return width_ == 1 ? "\"\"" : "";  // An empty line is no row.
    const std::vector<std::string>& texts = *categories_[column];
    if (code < 0 || code >= static_cast<double>(texts.size()) || code != std::floor(code)) {
      fail("the value {} in the column {} is none of its {} categories", code, quote(table_.columns[column]),
           texts.size());
    }
    return text_cell(texts[static_cast<size_t>(code)], TablePart::body);
  }

  const Table& table_;
  size_t width_;
  Values<double> numbers_;
  std::optional<Values<int64_t>> exact_integers_;            // Set for int64, whose values a double may round.
  std::vector<const std::vector<std::string>*> categories_;  // For each column; null for a column of numbers.
};

}  // namespace

void save_csv(const std::string& path, const Table& table, const SaveCsvOptions& options) {
  with_context(path, [&] {
    if (kSeparators.find(options.separator) == std::string_view::npos) {
      fail("the separator must be a comma, a semicolon, a tab or a bar, not {}", quote({&options.separator, 1}));
    }
    check_table_shape(table);
    const CellFormatter formatter(table);
    const int64_t rows = table.values.shape()[0];
    const size_t width = table.values.shape()[1];
    if (width == 0) fail("the table has no columns");

    AtomicFile file(path);
    std::string buffer;
    const auto append = [&](size_t column, const std::string& cell) {
      buffer += cell;
      buffer += column + 1 < width ? options.separator : '\n';
    };
    for (size_t column = 0; column < table.columns.size(); ++column) {
      append(column, text_cell(table.columns[column], TablePart::header));
    }
    for (int64_t row = 0; row < rows; ++row) {
      for (size_t column = 0; column < width; ++column) append(column, formatter.cell(row, column));
      if (buffer.size() >= kBytesPerWrite) {
        file.write(buffer);
        buffer.clear();
      }
    }
    file.write(buffer);
    file.commit();
  });
}

}  // namespace tapeflow::io
