// Recognising the steps that can be computed a block of rows at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "lib/plan/program.hpp"

namespace tapeflow {

/// How a step divides into rows. A tensor counts as a matrix whose columns are its last axis.
struct RowForm {
  int64_t rows = 0;
  /// For each input: whether a block of rows needs only the same rows of it, rather than all of it.
  std::vector<bool> is_cut = {};
  /// Whether the output is a sum over all rows, as the gradient of a weight is. If not, it has a row for each row.
  bool sums_rows = false;
};

/// The form of an elementwise step, or of a product with a small matrix, if it has enough rows to be worth cutting.
std::optional<RowForm> row_form(const Program& program, const Step& step);

}  // namespace tapeflow
