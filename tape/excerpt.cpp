#include "tape/excerpt.hpp"

#include <algorithm>
#include <queue>

namespace tapeflow {
namespace {

// Copying a record costs several times as much as skipping one in a sweep.
constexpr size_t kLeastSaving = 8;
constexpr size_t kShortestRecordingToCut = 256;

}  // namespace

std::unique_ptr<const Recording> excerpt_between(const Recording& recording, std::span<const int> source_slots,
                                                 std::span<const int> target_slots) {
  if (recording.size() < kShortestRecordingToCut) return nullptr;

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
  std::for_each(target_slots.begin(), target_slots.end(), need_producer);

  pool::Vector<int> needed;  // Last first.
  while (!pending.empty()) {
    const int position = pending.top();
    pending.pop();
    if (!needed.empty() && needed.back() == position) continue;
    needed.push_back(position);
    if (needed.size() * kLeastSaving > recording.size()) return nullptr;
    for (const RecordedTensor& input : recording[position].inputs()) need_producer(input.slot);
  }

  auto excerpt = std::make_unique<Recording>();
  for (const int slot : source_slots) {
    if (slot != SlotTable::kUntracked) excerpt->watch_slot(slot);
  }
  for (auto position = needed.rbegin(); position != needed.rend(); ++position) {
    excerpt->copy_record(recording[*position]);
  }
  return excerpt;
}

}  // namespace tapeflow
