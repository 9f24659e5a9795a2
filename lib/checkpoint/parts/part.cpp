#include "lib/checkpoint/parts/part.hpp"

namespace tapeflow::detail {

void detach_parts_from_object(CheckpointParts earlier, const Trail& trail) {
  const Anchor* anchor = trail.follow().anchor;
  if (anchor == nullptr || !trail.start_was_assigned_to()) return;
  for (const auto& part : earlier) part->detach_if_reassigned(*anchor);
}

void detach_parts_from_address(CheckpointParts earlier, const void* address) {
  for (const auto& part : earlier) part->detach_from_address(address);
}

std::set<std::string> names_in(const CheckpointPart& part) {
  ContentsCollector collector;
  part.collect(collector);
  return collector.names();
}

CheckpointContents contents_of(CheckpointParts parts) {
  ContentsCollector collector;
  for (const auto& part : parts) part->collect(collector);
  return std::move(collector).finish();
}

}  // namespace tapeflow::detail
