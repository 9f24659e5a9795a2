// Numbering the distinct texts of a column.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tapeflow::io {

/// Gives each distinct text a code, in order of appearance. It is a hash table with open addressing, because a column
/// may have millions of texts, and std::unordered_map would allocate for each.
class Categories {
 public:
  struct Sorted {
    std::vector<std::string> texts;
    std::vector<uint32_t> places;  // For each code, the index of its text in `texts`.
  };

  /// `text` has no null byte.
  uint32_t code_of(std::string_view text);
  Sorted sorted() &&;

 private:
  static constexpr uint32_t kFree = UINT32_MAX;

  // A slot holds both the hash and the text's offset, so that a lookup has at most two cache misses.
  struct Slot {
    size_t start = 0;  // In `letters_`.
    uint32_t hash = 0;
    uint32_t code = kFree;
  };

  std::string_view text_of(const Slot& slot) const { return letters_.data() + slot.start; }
  Slot& slot_for(std::string_view text, uint32_t hash);
  void grow();

  std::string letters_;      // All the texts, each with a null byte after it.
  std::vector<Slot> slots_;  // The size is a power of two, and at least a quarter are free.
  uint32_t size_ = 0;
};

}  // namespace tapeflow::io
