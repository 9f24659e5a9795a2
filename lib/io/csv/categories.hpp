// Numbering the distinct texts of a column.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tapeflow::io {

/// Gives each distinct text a code, in order of appearance. It is a hash table with open addressing, because a column
/// may have millions of texts, and std::unordered_map takes twice the memory for them.
class Categories {
 public:
  struct Sorted {
    std::vector<std::string> texts;
    std::vector<uint32_t> places;  // For each code, the index of its text in `texts`.
  };

  uint32_t code_of(std::string_view text);
  Sorted sorted() &&;

 private:
  static constexpr uint32_t kFree = UINT32_MAX;

  size_t size() const { return starts_.size() - 1; }
  std::string_view text_of(uint32_t code) const {
    return {letters_.data() + starts_[code], starts_[code + 1] - starts_[code]};
  }
  uint32_t& slot_for(std::string_view text);
  void grow();

  std::string letters_;               // All the texts, one after another.
  std::vector<size_t> starts_ = {0};  // Of each text in `letters_`, and of the next.
  std::vector<uint32_t> slots_;       // Codes, or kFree. The size is a power of two, and at least half are free.
};

}  // namespace tapeflow::io
