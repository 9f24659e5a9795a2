#include "lib/io/csv/columns.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "lib/core/tensor_impl.hpp"
#include "lib/io/support/files.hpp"

namespace tapeflow::io {
namespace {

std::string list_of_names(std::span<const std::string> names) {
  constexpr size_t kMaxListed = 30;
  std::vector<std::string> listed;
  for (const std::string& name : names.first(std::min(names.size(), kMaxListed))) listed.push_back(quote(name));
  if (names.size() > kMaxListed) listed.emplace_back("...");
  return fmt::format("{}", fmt::join(listed, ", "));
}

}  // namespace

std::vector<size_t> matching_columns(std::span<const std::string> names, std::string_view name) {
  const std::string lowered = lower_case(std::string(name));
  std::vector<size_t> equal;
  std::vector<size_t> equal_but_for_case;
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] == name) equal.push_back(i);
    if (lower_case(names[i]) == lowered) equal_but_for_case.push_back(i);
  }
  return equal.empty() ? equal_but_for_case : equal;
}

size_t find_column(std::span<const std::string> names, std::string_view name) {
  const std::vector<size_t> matches = matching_columns(names, name);
  if (matches.empty()) fail("there is no column {} among {}", quote(name), list_of_names(names));
  if (matches.size() > 1) fail("columns {} and {} are both called {}", matches[0] + 1, matches[1] + 1, quote(name));
  return matches[0];
}

void check_table_shape(const Table& table) {
  const bool is_matrix = table.values.rank() == 2;
  if (is_matrix && (table.columns.empty() || table.values.shape()[1] == std::ssize(table.columns))) return;
  fail("the table's values are {}, which is not [rows, columns] for its {} names", describe(table.values),
       table.columns.size());
}

Tensor Table::column(const std::string& name) const {
  return with_context("Table::column", [&] {
    check_table_shape(*this);
    const size_t index = find_column(columns, name);
    const int64_t rows = values.shape()[0];
    Tensor result = allocate_tensor(values.dtype(), {rows});
    visit_dtype(values.dtype(), [&]<class T>() {
      const Values<T> cells = values.values<T>();
      T* out = mutable_data<T>(result);
      for (int64_t row = 0; row < rows; ++row) out[row] = cells[row * columns.size() + index];
    });
    return result;
  });
}

}  // namespace tapeflow::io
