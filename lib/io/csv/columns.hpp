// Finding a table's columns by name.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tapeflow/io/csv.hpp"

namespace tapeflow::io {

/// The indices of the names that equal `name` or, if there are none, of those that differ from it only in case.
std::vector<size_t> matching_columns(std::span<const std::string> names, std::string_view name);

/// The index of the only match. Throws if there is none, or more than one.
size_t find_column(std::span<const std::string> names, std::string_view name);

/// Throws unless the table's values are a matrix, with a column for each name if the table has names.
void check_table_shape(const Table& table);

}  // namespace tapeflow::io
