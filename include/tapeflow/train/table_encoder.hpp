// Turning a table into features and labels.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tapeflow/detail/anchor.hpp"
#include "tapeflow/io/csv.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::data {

/// The options of a TableEncoder. Names match as in `Table::column`.
struct EncoderOptions {
  std::vector<std::string> columns = {};  ///< Make features of only these, in this order.
  std::vector<std::string> exclude = {};  ///< Make features of all but these, such as the labels.
  DType dtype = float32;                  ///< Of the features.
};

/// The options of `TableEncoder::codes`.
struct CodeOptions {
  std::optional<int> unknown = {};  ///< The code of a missing or unseen value. By default either is an error.
};

/// Learns each column's categories, or its mean and deviation, from one table, and encodes any table by them. It finds
/// columns by name and categories by text, since a table's own numbers for its categories depend on which it contains.
/// Copies share what was learned, and a Checkpoint can hold it.
class TableEncoder {
 public:
  /// Has learned nothing. Restore it from a checkpoint.
  TableEncoder();
  /// Learns from all the table's columns, whether or not they become features.
  explicit TableEncoder(const io::Table& table, const EncoderOptions& options = {});

  /// The features, [rows, num_features()]. Categories become one-hot, and numbers are standardised. A missing value or
  /// an unseen category gives zeros.
  Tensor operator()(const io::Table& table) const;
  /// The number of features.
  int64_t num_features() const;
  /// Their names: "age" for a number, and "town=Alby" for a category.
  std::vector<std::string> feature_names() const;

  /// Class labels, or ids for an Embedding: the int32 position in `categories(column)` of each row's value.
  Tensor codes(const io::Table& table, const std::string& column, const CodeOptions& options = {}) const;
  /// The texts that the codes stand for. A column of numbers has them too, if it had few distinct values.
  std::vector<std::string> categories(const std::string& column) const;

  /// Targets for a regression: a column of numbers, standardised, as [rows, 1]. A missing value is an error.
  Tensor targets(const io::Table& table, const std::string& column) const;
  /// Turns predictions of those targets back into the column's own units, as float64.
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
