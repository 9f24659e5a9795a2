// Splits and concatenations that a chain of elementwise steps can do without copying. Seen as a matrix, each piece is a
// window of some columns of the whole, which the chain's loops can read or write with a longer stride.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "lib/plan/program.hpp"

namespace tapeflow {

/// A step that cuts a value into consecutive pieces along one axis, or joins them.
struct Partition {
  ValueId whole;
  int axis;
  std::vector<ValueId> pieces;
};

/// For Split, SplitV and Unpack. Unpack's pieces lack the axis.
std::optional<Partition> partition_by_split(const Program& program, const Step& step);

/// For a ConcatV2 of a few pieces of one shape, which a chain can write.
std::optional<Partition> writable_concatenation(const Program& program, const Step& step);

struct ColumnWindow {
  ValueId whole;
  int axis;  // The axes before it count as rows.
  int64_t whole_width;
  int64_t first_column;
};

std::vector<ColumnWindow> windows_of(const Program& program, const Partition& partition);

/// The pieces of the splits that only elementwise steps read, so that the splits need not run.
using ReadWindows = std::map<ValueId, ColumnWindow>;
ReadWindows find_read_windows(const Program& program);

}  // namespace tapeflow
