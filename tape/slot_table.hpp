// Numbers the tensors that a tape tracks. Every input of every op is looked up here, hence a flat table.
#pragma once

#include <cstdint>

#include "lib/core/pool.hpp"

namespace tapeflow {

class SlotTable {
 public:
  static constexpr int kUntracked = -1;

  int size() const { return size_; }

  int find(uint64_t id) const { return entries_[place_of(id)].slot; }

  /// The tensor's slot, which is new unless it had one.
  int insert(uint64_t id) {
    Entry& entry = entry_for(id);
    if (entry.slot == kUntracked) entry.slot = size_++;
    return entry.slot;
  }

  /// Gives the tensor a new slot, even if it had one.
  int renumber(uint64_t id) { return entry_for(id).slot = size_++; }

  /// Lets the tensor share a slot with another.
  void share(uint64_t id, int slot) { entry_for(id).slot = slot; }

 private:
  struct Entry {
    uint64_t id = 0;
    int slot = kUntracked;
  };

  size_t place_of(uint64_t id) const {
    size_t place = id * 0x9E3779B97F4A7C15 >> (64 - bits_);  // The golden ratio spreads consecutive ids evenly.
    while (entries_[place].id != id && entries_[place].slot != kUntracked) place = (place + 1) & (entries_.size() - 1);
    return place;
  }

  // The caller gives a new entry its slot.
  Entry& entry_for(uint64_t id) {
    if (2 * used_entries_ >= entries_.size()) grow();
    Entry& entry = entries_[place_of(id)];
    if (entry.slot == kUntracked) ++used_entries_;
    entry.id = id;
    return entry;
  }

  [[gnu::noinline]] void grow() {
    pool::Vector<Entry> old(entries_.size() * 4);
    old.swap(entries_);
    bits_ += 2;
    for (const Entry& entry : old) {
      if (entry.slot != kUntracked) entries_[place_of(entry.id)] = entry;
    }
  }

  int bits_ = 7;
  int size_ = 0;
  size_t used_entries_ = 0;
  pool::Vector<Entry> entries_ = pool::Vector<Entry>(size_t{1} << bits_);
};

}  // namespace tapeflow
