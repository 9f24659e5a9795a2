// Turning a table from a CSV file into features and labels.
//
// See docs/guide/data.md for examples.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tapeflow/detail/anchor.hpp"
#include "tapeflow/io/csv.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::data {

/// The options of a TableEncoder. Column names match as in `io::Table::column`.
struct EncoderOptions {
  std::vector<std::string> columns = {};  ///< Make features of only these columns, in this order.
  /// Make features of all columns but these, such as the labels. Give this or `columns`, not both.
  std::vector<std::string> exclude = {};
  DType dtype = float32;  ///< The dtype of the features and the targets: float32 or float64.
};

/// The options of `TableEncoder::codes`.
struct CodeOptions {
  std::optional<int> unknown = {};  ///< The code of a missing or unseen value. By default either one throws.
};

/// Learns from a training table how to encode its columns, and then encodes any table in the same way. It learns each
/// column's categories, or its mean and standard deviation.
///
/// It finds columns by name and categories by text, so the tables may order their columns and number their categories
/// differently. Copies share what was learned, and a Checkpoint can save it.
class TableEncoder {
 public:
  /// Makes an encoder that has learned nothing, to be restored from a checkpoint.
  TableEncoder();
  /// Learns from all the table's columns, whether or not they become features.
  explicit TableEncoder(const io::Table& table, const EncoderOptions& options = {});

  /// Returns the features, [rows, num_features()]. Categories become one-hot, and numbers are standardised to mean 0
  /// and variance 1. A missing value or an unseen category becomes zeros.
  Tensor operator()(const io::Table& table) const;
  /// The number of features.
  int64_t num_features() const;
  /// The name of each feature: "age" for a number, and "town=Alby" for a category.
  std::vector<std::string> feature_names() const;

  /// Returns a column as class labels, or as ids for an Embedding. The result is int32 [rows], with the position of
  /// each row's value in `categories(column)`.
  Tensor codes(const io::Table& table, const std::string& column, const CodeOptions& options = {}) const;
  /// The texts that a column's codes stand for. A column of numbers has them too, if it had at most 1,000 distinct
  /// values.
  std::vector<std::string> categories(const std::string& column) const;

  /// Returns a column of numbers as targets for a regression: standardised, and of shape [rows, 1]. Throws if a value
  /// is missing.
  Tensor targets(const io::Table& table, const std::string& column) const;
  /// Converts predictions of `targets` back to the column's own units, as float64.
  Tensor in_original_units(const Tensor& predictions, const std::string& column) const;

 private:
  friend struct EncoderAccess;
  friend struct tapeflow::detail::AnchorAccess;
  struct State;
  std::shared_ptr<State> state_;
  tapeflow::detail::Anchor anchor_;
};

}  // namespace tapeflow::data
#pragma GCC visibility pop
