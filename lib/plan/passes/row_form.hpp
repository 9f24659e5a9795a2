// Steps that can be done a few rows at a time.
#pragma once

#include <optional>
#include <vector>

#include "lib/plan/program.hpp"

namespace tapeflow {

struct RowForm {
  int64_t rows = 0;
  std::vector<bool> by_row = {};  // For each input: whether it is cut into rows too, or used whole by all.
  bool sums_rows = false;         // Whether the output is a sum over all rows, rather than a row for each.
};

/// That of a floating elementwise step, or of a product with a small matrix, if it has rows enough.
std::optional<RowForm> row_form(const Program& program, const Step& step);

/// One step that does what `members` do, block by block. They have row forms with one number of rows, and a sum is used
/// by no other member than as the addend of a later sum. Its outputs are those of theirs that have `uses` beyond them.
Step row_block_step(const Program& program, const std::vector<Step>& members, const std::vector<int>& uses);

}  // namespace tapeflow
