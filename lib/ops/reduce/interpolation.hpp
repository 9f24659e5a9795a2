// A lookup is two ops: one reads the whole table to see whether it is in order, and the other searches it. Traces and
// plans treat them apart, so that a lookup in a loop takes logarithmic time.
#pragma once

#include "tapeflow/extend/op_def.hpp"

namespace tapeflow {

/// Whether it is the first of those. It has one input and never throws, so it can run before a loop or a branch.
bool checks_order_of_table(const OpDef& op);

/// Whether it is the second, which reads only a few elements of its first input for each element of its output.
bool searches_table(const OpDef& op);

}  // namespace tapeflow
