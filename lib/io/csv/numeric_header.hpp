// Recognising a first line of numbers that may well be the columns' names.
#pragma once

#include <span>

#include "lib/io/csv/records.hpp"

namespace tapeflow::io {

/// Whether the first row has a pattern of names that the rows below it lack: pandas' `0,1,2`, years, or a scale such as
/// wavelengths.
bool starts_with_numeric_names(std::span<const Record> rows);

}  // namespace tapeflow::io
