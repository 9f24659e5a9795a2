// The part of a long recording that one gradient needs.
#pragma once

#include <memory>
#include <span>

#include "tape/recording.hpp"

namespace tapeflow {

/// A copy of the records that may lie between the sources and the targets, or null if they are not a small part of the
/// recording. A sweep of the copy takes time for that part alone, so taking many gradients from one tape is not
/// quadratic. `slot_of(slot)` on the copy translates a slot of the original.
std::unique_ptr<const Recording> excerpt_between(const Recording& recording, std::span<const int> source_slots,
                                                 std::span<const int> target_slots);

}  // namespace tapeflow
