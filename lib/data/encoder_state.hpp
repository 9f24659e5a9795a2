// What a TableEncoder has learned, for it and for checkpoints.
#pragma once

#include "tapeflow/train/table_encoder.hpp"

namespace tapeflow::data {

struct LearnedColumn {
  std::string name;
  bool is_categorical = false;
  std::vector<std::string> categories = {};

  // For a column of numbers.
  double mean = 0;
  double deviation = 0;             // 0 if it had no values. It then gives zeros.
  std::vector<double> levels = {};  // Its distinct values in ascending order, or none if there are many.

  int64_t num_features() const { return is_categorical ? std::ssize(categories) : 1; }
};

struct TableEncoder::State {
  std::vector<LearnedColumn> columns;
  std::vector<size_t> features;  // Positions in `columns`.
  DType dtype = float32;
};

struct EncoderAccess {
  using State = TableEncoder::State;
  static const std::shared_ptr<State>& state(const TableEncoder& encoder) { return encoder.state_; }
};

}  // namespace tapeflow::data
