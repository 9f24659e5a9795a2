// Maps the ids of the tensors that a tape tracks to slots, which are consecutive numbers from zero.
// Every input of every op is looked up here, so it is a flat hash table with linear probing. The tensors of a
// computation mostly have consecutive ids, so each entry serves a group of them. That keeps the table small, and
// consecutive look-ups in one cache line.
#pragma once

#include <array>
#include <cstdint>

#include "lib/core/pool.hpp"

namespace tapeflow {

class SlotTable {
 public:
  static constexpr int kUntracked = -1;

  /// The number of slots.
  int size() const { return size_; }

  int find(uint64_t id) const { return entries_[place_of(id / kIdsPerGroup)].slots[id % kIdsPerGroup]; }

  /// Gives the tensor's slot, and assigns it a new one if it has none.
  int insert(uint64_t id) {
    int& slot = slot_for(id);
    if (slot == kUntracked) slot = new_slot();
    return slot;
  }

  /// Assigns the tensor a new slot, even if it had one, and gives that slot.
  int renumber(uint64_t id) {
    const int slot = new_slot();
    slot_for(id) = slot;
    return slot;
  }

  /// Assigns the tensor the slot of another.
  void share(uint64_t id, int slot) { slot_for(id) = slot; }

 private:
  static constexpr uint64_t kIdsPerGroup = 8;
  static constexpr uint64_t kNoGroup = UINT64_MAX;

  struct Entry {
    Entry() { slots.fill(kUntracked); }

    uint64_t group = kNoGroup;
    std::array<int, kIdsPerGroup> slots;
  };

  // 2^64 divided by the golden ratio. Multiplying by it spreads consecutive groups evenly over the high bits.
  static constexpr uint64_t kFibonacciMultiplier = 0x9E3779B97F4A7C15;
  static constexpr int kInitialBits = 5;
  static constexpr int kBitsPerGrowth = 2;

  int new_slot() { return size_++; }

  /// The index of the group's entry, or else of the empty entry where it would go.
  size_t place_of(uint64_t group) const {
    size_t place = (group * kFibonacciMultiplier) >> (64 - bits_);
    while (entries_[place].group != group && entries_[place].group != kNoGroup) {
      place = (place + 1) & (entries_.size() - 1);
    }
    return place;
  }

  /// Finds or adds the entry of the id's group, keeping the table at most half full.
  int& slot_for(uint64_t id) {
    const uint64_t group = id / kIdsPerGroup;
    Entry* entry = &entries_[place_of(group)];
    if (entry->group == kNoGroup) {
      if (2 * used_entries_ >= entries_.size()) grow();
      entry = &entries_[place_of(group)];
      entry->group = group;
      ++used_entries_;
    }
    return entry->slots[id % kIdsPerGroup];
  }

  [[gnu::noinline]] void grow() {
    pool::Vector<Entry> old(entries_.size() << kBitsPerGrowth);
    old.swap(entries_);
    bits_ += kBitsPerGrowth;
    for (const Entry& entry : old) {
      if (entry.group != kNoGroup) entries_[place_of(entry.group)] = entry;
    }
  }

  int bits_ = kInitialBits;  // The table has 2^bits_ entries.
  int size_ = 0;
  size_t used_entries_ = 0;
  pool::Vector<Entry> entries_ = pool::Vector<Entry>(size_t{1} << bits_);
};

}  // namespace tapeflow
