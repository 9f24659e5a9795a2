#include "lib/plan/passes/column_windows.hpp"

#include <algorithm>

#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/plan/passes/chain_step.hpp"

namespace tapeflow {
namespace {

constexpr int kUnstackAxisAttr = 1;
constexpr int kSplitAxisInput = 0;
constexpr int kSplitValueInput = 1;

// A loop is called once for each row of a window. For shorter rows those calls cost more than copying the piece.
constexpr int64_t kLeastColumns = 32;
constexpr size_t kMostWrittenPieces = 8;

int64_t columns_of(const Program& program, ValueId value, int axis) {
  return sub_shape(program.shape(value), axis).num_elements();
}

bool suits_windows(const Program& program, const Partition& partition) {
  if (program.backend->compiles()) return false;  // A compiled chain takes its operands as contiguous.
  const int64_t rows = sub_shape(program.shape(partition.whole), 0, partition.axis).num_elements();
  const auto is_wide = [&](ValueId piece) { return columns_of(program, piece, partition.axis) >= kLeastColumns; };
  return rows > 1 && partition.pieces.size() > 1 && std::ranges::all_of(partition.pieces, is_wide);
}

/// Whether the step can read the window in a chain. It must not broadcast the piece, or need the rows cut elsewhere.
bool can_read(const Program& program, const Step& step, ValueId piece, const ReadWindows& windows) {
  if (!is_fusable_elementwise(program, step) || program.shape(step.outputs[0]) != program.shape(piece)) return false;
  return possible_splits(program, step, windows) != 0;
}

}  // namespace

std::optional<Partition> partition_by_split(const Program& program, const Step& step) {
  const auto constant = [&](int input) { return program.values[step.inputs[input]].item<int64_t>(); };
  const auto partition = [&](ValueId whole, int64_t axis) {
    return Partition{.whole = whole, .axis = normalize_axis(axis, program.shape(whole).rank()), .pieces = step.outputs};
  };
  if (step.is(patterns::unstack)) return partition(step.inputs[0], step.attrs[kUnstackAxisAttr].get<int64_t>());
  if (step.is(patterns::split_v)) return partition(step.inputs[0], constant(patterns::kSplitVAxisInput));
  if (step.is(patterns::split)) return partition(step.inputs[kSplitValueInput], constant(kSplitAxisInput));
  return std::nullopt;
}

std::optional<Partition> writable_concatenation(const Program& program, const Step& step) {
  if (!step.is(patterns::concat) || step.inputs.size() - 1 > kMostWrittenPieces) return std::nullopt;
  const ValueId whole = step.outputs[0];
  const auto axis = program.values[step.inputs.back()].item<int64_t>();
  Partition partition{.whole = whole,
                      .axis = normalize_axis(axis, program.shape(whole).rank()),
                      .pieces = {step.inputs.begin(), step.inputs.end() - 1}};

  const auto is_like_first = [&](ValueId piece) { return program.shape(piece) == program.shape(step.inputs[0]); };
  if (!std::ranges::all_of(partition.pieces, is_like_first) || !suits_windows(program, partition)) return std::nullopt;
  return partition;
}

std::vector<ColumnWindow> windows_of(const Program& program, const Partition& partition) {
  std::vector<ColumnWindow> windows;
  ColumnWindow window{.whole = partition.whole,
                      .axis = partition.axis,
                      .whole_width = columns_of(program, partition.whole, partition.axis),
                      .first_column = 0};
  for (const ValueId piece : partition.pieces) {
    windows.push_back(window);
    window.first_column += columns_of(program, piece, partition.axis);
  }
  return windows;
}

ReadWindows find_read_windows(const Program& program) {
  ReadWindows windows;
  std::map<ValueId, const Step*> splits;  // By piece.
  for (const Step& step : program.steps) {
    const std::optional<Partition> partition = partition_by_split(program, step);
    if (!partition || !suits_windows(program, *partition)) continue;
    const std::vector<ColumnWindow> of_pieces = windows_of(program, *partition);
    for (size_t i = 0; i < of_pieces.size(); ++i) {
      windows.emplace(partition->pieces[i], of_pieces[i]);
      splits[partition->pieces[i]] = &step;
    }
  }

  // If one reader needs the split to run, the other readers may as well use its outputs.
  const auto give_up = [&](ValueId piece) {
    for (const ValueId sibling : splits.at(piece)->outputs) windows.erase(sibling);
  };
  for (const Step& step : program.steps) {
    for (const ValueId input : step.inputs) {
      if (windows.contains(input) && !can_read(program, step, input, windows)) give_up(input);
    }
  }
  for (const ValueId result : program.results) {
    if (windows.contains(result)) give_up(result);
  }
  return windows;
}

}  // namespace tapeflow
