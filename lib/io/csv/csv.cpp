// Tables, and writing them.
#include "tapeflow/io/csv.hpp"

#include <cmath>

#include "lib/core/tensor_impl.hpp"
#include "lib/io/csv/cells.hpp"
#include "lib/io/support/atomic_file.hpp"

namespace tapeflow::io {
namespace {

constexpr size_t kBytesPerWrite = 1 << 16;

void check_shape(const Table& table) {
  const bool fits = table.values.rank() == 2 &&
                    (table.columns.empty() || table.values.shape()[1] == static_cast<int64_t>(table.columns.size()));
  if (!fits) {
    fail("the table's values are {}, which is not [rows, columns] for its {} names", describe(table.values),
         table.columns.size());
  }
}

std::string text_cell(std::string_view text, Place place) {
  if (valid_utf8_bytes(text) != text.size() || text.find('\0') != std::string_view::npos) {
    fail("{} is not UTF-8 text", quote(text));
  }
  std::string cell = mark_as_text(text, place);
  if (cell.find_first_of(std::string(kSeparators) + "\"\r\n") == std::string::npos) return cell;
  std::string quoted = "\"";
  for (const char letter : cell) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

// Gives the text of each of a table's values.
class CellWriter {
 public:
  explicit CellWriter(const Table& table)
      : table_(table),
        width_(table.values.shape()[1]),
        numbers_(convert_tensor(table.values, float64).values<double>()),
        categories_(width_) {
    if (table.values.dtype() == int64) integers_ = table.values.values<int64_t>();
    for (const auto& [name, texts] : table.categories) categories_[find_column(table.columns, name)] = &texts;
  }

  std::string operator()(size_t row, size_t column) const {
    const size_t index = row * width_ + column;
    const double value = numbers_[index];
    const std::vector<std::string>* texts = categories_[column];
    if (texts == nullptr) return integers_ ? std::to_string((*integers_)[index]) : write_number(value);
    if (std::isnan(value)) return "";
    if (value < 0 || value >= static_cast<double>(texts->size()) || value != std::floor(value)) {
      fail("the value {} in the column {} is none of its {} categories", value, quote(table_.columns[column]),
           texts->size());
    }
    return text_cell((*texts)[static_cast<size_t>(value)], Place::body);
  }

 private:
  const Table& table_;
  size_t width_;
  Values<double> numbers_;
  std::optional<Values<int64_t>> integers_;  // Those that a double may round.
  std::vector<const std::vector<std::string>*> categories_;
};

}  // namespace

Tensor Table::column(const std::string& name) const {
  return with_context("Table::column", [&] {
    check_shape(*this);
    const size_t place = find_column(columns, name);
    const int64_t rows = values.shape()[0];
    Tensor result = allocate_tensor(values.dtype(), {rows});
    visit_dtype(values.dtype(), [&]<class T>() {
      const Values<T> all = values.values<T>();
      for (int64_t row = 0; row < rows; ++row) mutable_data<T>(result)[row] = all[row * columns.size() + place];
    });
    return result;
  });
}

void save_csv(const std::string& path, const Table& table, const SaveCsvOptions& options) {
  with_context(path, [&] {
    if (kSeparators.find(options.separator) == std::string_view::npos) {
      fail("the separator must be a comma, a semicolon, a tab or a bar, not {}", quote({&options.separator, 1}));
    }
    check_shape(table);
    const CellWriter cell(table);
    const int64_t rows = table.values.shape()[0];
    const size_t width = table.values.shape()[1];
    if (width == 0) fail("the table has no columns");
    const auto after = [&](size_t column) { return column + 1 < width ? options.separator : '\n'; };

    AtomicFile file(path);
    std::string text;
    for (size_t i = 0; i < table.columns.size(); ++i) text += text_cell(table.columns[i], Place::header) + after(i);
    for (int64_t row = 0; row < rows; ++row) {
      for (size_t i = 0; i < width; ++i) text += cell(row, i) + after(i);
      if (text.size() < kBytesPerWrite) continue;
      file.write(text);
      text.clear();
    }
    file.write(text);
    file.commit();
  });
}

}  // namespace tapeflow::io
