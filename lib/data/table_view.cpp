#include "lib/data/table_view.hpp"

#include <cmath>

#include "lib/core/tensor_impl.hpp"
#include "lib/io/csv/columns.hpp"
#include "lib/io/support/files.hpp"

namespace tapeflow::data {
namespace {

Values<double> checked_values(const io::Table& table) {
  io::check_table_shape(table);
  if (table.columns.empty()) fail("the table has no column names");
  return convert_tensor(table.values, float64).values<double>();
}

}  // namespace

TextIndex::TextIndex(const std::vector<std::string>& texts) {
  const auto add = [](Positions& positions, const std::string& text, size_t position) {
    const auto [entry, is_new] = positions.emplace(text, position);
    if (!is_new) entry->second = std::nullopt;
  };
  for (size_t i = 0; i < texts.size(); ++i) {
    add(exact_, texts[i], i);
    add(in_lower_case_, io::lower_case(texts[i]), i);
  }
}

std::optional<size_t> TextIndex::find(const std::string& text) const {
  if (const auto found = exact_.find(text); found != exact_.end()) return found->second;
  const auto found = in_lower_case_.find(io::lower_case(text));
  return found == in_lower_case_.end() ? std::nullopt : found->second;
}

double Cells::operator[](int64_t row) const {
  const double value = first[row * stride];
  if (categories == nullptr || std::isnan(value)) return value;
  if (value < 0 || value >= static_cast<double>(categories->size()) || value != std::floor(value)) {
    fail("row {} of {} is {}, which is none of its {} categories", row + 1, io::quote(name), value, categories->size());
  }
  return value;
}

std::string Cells::text(int64_t row) const {
  const double value = (*this)[row];
  return categories == nullptr ? fmt::format("{}", value) : (*categories)[static_cast<size_t>(value)];
}

bool Cells::is_all_missing() const {
  for (int64_t row = 0; row < rows; ++row) {
    if (!std::isnan((*this)[row])) return false;
  }
  return true;
}

TableView::TableView(const io::Table& table) : table_(table), names_(table.columns), values_(checked_values(table)) {}

size_t TableView::position_of(const std::string& name) const {
  const std::optional<size_t> position = names_.find(name);
  return position ? *position : io::find_column(table_.columns, name);  // That throws the right error.
}

Cells TableView::cells(size_t position) const {
  const std::string& name = table_.columns[position];
  const auto categories = table_.categories.find(name);
  return {.name = name,
          .categories = categories == table_.categories.end() ? nullptr : &categories->second,
          .first = rows() == 0 ? nullptr : values_.data() + position,
          .rows = rows(),
          .stride = std::ssize(table_.columns)};
}

}  // namespace tapeflow::data
