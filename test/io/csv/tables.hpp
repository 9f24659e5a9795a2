// Loading a CSV file from its text, and checking the table or the error.
#pragma once

#include <string>
#include <vector>

#include "tapeflow/io/csv.hpp"
#include "test/support/expect.hpp"
#include "test/support/scratch_folder.hpp"

namespace csv_tables {

using tf::io::CsvOptions;
using tf::io::Table;
using tf::io::TextColumns;
using Names = std::vector<std::string>;

inline Table load(const std::string& text, const CsvOptions& options = {}) {
  const ScratchFolder folder;
  return tf::io::load_csv(folder.write("data.csv", text), options);
}

inline void expect_table(const std::string& text, const Names& names, const std::vector<double>& values,
                         const CsvOptions& options = {}) {
  INFO(text);
  const Table table = load(text, options);
  CHECK(table.columns == names);
  CHECK(table.values.dtype() == tf::float64);
  CHECK(table.values.shape() == tf::Shape{values.size() / names.size(), names.size()});
  expect_values(table.values, values, 0);
}

inline void refuse(const std::string& text, std::initializer_list<const char*> mentions,
                   const CsvOptions& options = {}) {
  INFO(text);
  expect_error([&] { load(text, options); }, mentions);
}

}  // namespace csv_tables
