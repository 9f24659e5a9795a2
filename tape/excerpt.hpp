// The part of a long recording that one gradient needs.
#pragma once

#include <memory>
#include <span>

#include "tape/recording.hpp"

namespace tapeflow {

/// A copy of the records that may lie between the sources and the targets, or null unless they are a small part of the
/// recording. Sweeping the copy takes time for that part alone, so that many gradients from one tape take linear time.
/// The slots of the original are the ids of the copy.
std::unique_ptr<const Recording> excerpt_between(const Recording& recording, std::span<const int> source_slots,
                                                 std::span<const int> target_slots);

}  // namespace tapeflow
