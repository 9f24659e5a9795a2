// Reading many lines at once, on all threads, where they have only plain numbers. Most large tables are like that.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "lib/io/csv/row_store.hpp"
#include "tapeflow/io/csv.hpp"

namespace tapeflow::io {

/// A plain row has `width` cells. Each is a number that `read_simple_number` reads or, but for the first, a missing
/// value. Such a row changes none of the guesses about a file, so rows can be read in any order.
struct PlainRowFormat {
  const CsvOptions& options;
  size_t width;
  char separator;
  char decimal_mark;  // As for `read_simple_number`.
};

struct PlainRows {
  size_t count = 0;
  std::vector<size_t> missing_by_column = {};
};

/// Adds all of `lines` to `store` if every one is a plain row. Otherwise it adds none, and returns nothing.
std::optional<PlainRows> read_plain_rows(std::string_view lines, const PlainRowFormat& format, RowStore& store);

}  // namespace tapeflow::io
