// Guessing whether a first row that has only numbers is in fact a header.
#pragma once

#include <span>

#include "lib/io/csv/records.hpp"

namespace tapeflow::io {

/// Whether the first row follows a pattern that is common in column names, and the rows below it do not. The patterns
/// are pandas' default names `0,1,2`, years, and scales such as wavelengths. A first cell that is empty or text
/// stands above the rows' names, and is no part of the pattern.
bool starts_with_numeric_names(std::span<const Record> rows);

}  // namespace tapeflow::io
