// Maps the ids of the tensors that a tape tracks to slots, which are consecutive numbers from zero.
// Every input of every op is looked up here, so it is a flat hash table with linear probing.
#pragma once

#include <cstdint>

#include "lib/core/pool.hpp"

namespace tapeflow {

class SlotTable {
 public:
  static constexpr int kUntracked = -1;

  /// The number of slots.
  int size() const { return size_; }

  int find(uint64_t id) const { return entries_[place_of(id)].slot; }

  /// Gives the tensor's slot, and assigns it a new one if it has none.
  int insert(uint64_t id) {
    Entry& entry = entry_for(id);
    if (entry.slot == kUntracked) entry.slot = new_slot();
    return entry.slot;
  }

  /// Assigns the tensor a new slot, even if it had one, and gives that slot.
  int renumber(uint64_t id) {
    Entry& entry = entry_for(id);
    entry.slot = new_slot();
    return entry.slot;
  }

  /// Assigns the tensor the slot of another.
  void share(uint64_t id, int slot) { entry_for(id).slot = slot; }

 private:
  struct Entry {
    uint64_t id = 0;
    int slot = kUntracked;
  };

  // 2^64 divided by the golden ratio. Multiplying by it spreads consecutive ids evenly over the high bits.
  static constexpr uint64_t kFibonacciMultiplier = 0x9E3779B97F4A7C15;
  static constexpr int kInitialBits = 7;
  static constexpr int kBitsPerGrowth = 2;

  int new_slot() { return size_++; }

  /// The index of the id's entry, or else of the empty entry where it would go.
  size_t place_of(uint64_t id) const {
    size_t place = (id * kFibonacciMultiplier) >> (64 - bits_);
    while (entries_[place].id != id && entries_[place].slot != kUntracked) place = (place + 1) & (entries_.size() - 1);
    return place;
  }

  /// Finds or adds the id's entry, keeping the table at most half full. The caller must give a new entry its slot.
  Entry& entry_for(uint64_t id) {
    if (2 * used_entries_ >= entries_.size()) grow();
    Entry& entry = entries_[place_of(id)];
    if (entry.slot == kUntracked) ++used_entries_;
    entry.id = id;
    return entry;
  }

  [[gnu::noinline]] void grow() {
    pool::Vector<Entry> old(entries_.size() << kBitsPerGrowth);
    old.swap(entries_);
    bits_ += kBitsPerGrowth;
    for (const Entry& entry : old) {
      if (entry.slot != kUntracked) entries_[place_of(entry.id)] = entry;
    }
  }

  int bits_ = kInitialBits;  // The table has 2^bits_ entries.
  int size_ = 0;
  size_t used_entries_ = 0;
  pool::Vector<Entry> entries_ = pool::Vector<Entry>(size_t{1} << bits_);
};

}  // namespace tapeflow
