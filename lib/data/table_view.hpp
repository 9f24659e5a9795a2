// Reading a table's columns by name, in place, with checks on what a table made by hand may hold.
#pragma once

#include <optional>
#include <unordered_map>

#include "tapeflow/io/csv.hpp"

namespace tapeflow::data {

/// Finds a text among many, exactly or else by ignoring case, as `Table::column` does, but in constant time.
class TextIndex {
 public:
  explicit TextIndex(const std::vector<std::string>& texts);

  /// Gives nothing unless exactly one text matches.
  std::optional<size_t> find(const std::string& text) const;

 private:
  using Positions = std::unordered_map<std::string, std::optional<size_t>>;

  Positions exact_;
  Positions in_lower_case_;
};

/// One column.
struct Cells {
  std::string name;
  const std::vector<std::string>* categories;  // Null for numbers.
  const double* first;
  int64_t rows;
  int64_t stride;

  /// NaN for a missing value. Throws for a number that stands for none of the categories.
  double operator[](int64_t row) const;
  /// For a value that is not missing.
  std::string text(int64_t row) const;
  bool is_all_missing() const;
};

/// The table must outlive it, and it must outlive its cells.
class TableView {
 public:
  explicit TableView(const io::Table& table);

  int64_t rows() const { return table_.values.shape()[0]; }
  /// Throws unless exactly one column has that name.
  size_t position_of(const std::string& name) const;
  Cells cells(size_t position) const;

 private:
  const io::Table& table_;
  TextIndex names_;
  Values<double> values_;
};

}  // namespace tapeflow::data
