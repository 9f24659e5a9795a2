#include "tape/excerpt.hpp"

#include <algorithm>
#include <optional>
#include <queue>

namespace tapeflow {
namespace {

// An excerpt must be at least this many times shorter than its recording, because copying a record costs several times
// as much as skipping one in a sweep.
constexpr size_t kLeastReduction = 8;
constexpr size_t kShortestRecordingToCut = 256;

/// The positions of the records that the targets depend on and that may depend on a source, last first. Gives nothing
/// as soon as they are too many.
std::optional<pool::Vector<int>> records_between(const Recording& recording, std::span<const int> source_slots,
                                                 std::span<const int> target_slots) {
  // Slots are given out in order, so one that is older than every source cannot depend on any.
  int oldest_source = recording.num_slots();
  for (const int slot : source_slots) {
    if (slot != SlotTable::kUntracked) oldest_source = std::min(oldest_source, slot);
  }

  std::priority_queue<int, pool::Vector<int>> pending;
  const auto need_producer = [&](int slot) {
    if (slot > oldest_source && recording.producer_of(slot) != Recording::kNoProducer) {
      pending.push(recording.producer_of(slot));
    }
  };
  for (const int slot : target_slots) need_producer(slot);

  pool::Vector<int> needed;
  while (!pending.empty()) {
    const int position = pending.top();
    pending.pop();
    if (!needed.empty() && needed.back() == position) continue;
    needed.push_back(position);
    if (needed.size() * kLeastReduction > recording.size()) return std::nullopt;
    for (const RecordedTensor& input : recording[position].inputs()) need_producer(input.slot);
  }
  return needed;
}

}  // namespace

std::unique_ptr<const Recording> excerpt_between(const Recording& recording, std::span<const int> source_slots,
                                                 std::span<const int> target_slots) {
  if (recording.size() < kShortestRecordingToCut) return nullptr;
  const std::optional<pool::Vector<int>> needed = records_between(recording, source_slots, target_slots);
  if (!needed) return nullptr;

  auto excerpt = std::make_unique<Recording>();
  for (const int slot : source_slots) {
    if (slot != SlotTable::kUntracked) excerpt->watch_slot(slot);
  }
  for (auto position = needed->rbegin(); position != needed->rend(); ++position) {
    excerpt->copy_record(recording[*position]);
  }
  return excerpt;
}

}  // namespace tapeflow
