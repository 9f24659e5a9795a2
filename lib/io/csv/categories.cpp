#include "lib/io/csv/categories.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "lib/core/errors/fail.hpp"

namespace tapeflow::io {

uint32_t Categories::code_of(std::string_view text) {
  if (size_ >= slots_.size() / 4 * 3) grow();
  const auto hash = static_cast<uint32_t>(std::hash<std::string_view>()(text));
  Slot& slot = slot_for(text, hash);
  if (slot.code == kFree) {
    if (size_ == kFree) fail("a column passes the limit of {} categories", kFree);
    slot = {.start = letters_.size(), .hash = hash, .code = size_++};
    letters_.append(text).push_back('\0');
  }
  return slot.code;
}

Categories::Sorted Categories::sorted() && {
  std::erase_if(slots_, [](const Slot& slot) { return slot.code == kFree; });
  slots_.shrink_to_fit();
  // In order of appearance, the texts lie in order in memory, and are often nearly sorted.
  std::sort(slots_.begin(), slots_.end(), [](const Slot& a, const Slot& b) { return a.code < b.code; });
  std::stable_sort(slots_.begin(), slots_.end(), [&](const Slot& a, const Slot& b) {
    return std::strcmp(&letters_[a.start], &letters_[b.start]) < 0;
  });

  Sorted sorted{.texts = {}, .places = std::vector<uint32_t>(size_)};
  sorted.texts.reserve(size_);
  for (const Slot& slot : slots_) {
    sorted.places[slot.code] = static_cast<uint32_t>(sorted.texts.size());
    sorted.texts.emplace_back(text_of(slot));
  }
  return sorted;
}

Categories::Slot& Categories::slot_for(std::string_view text, uint32_t hash) {
  const size_t mask = slots_.size() - 1;
  for (size_t index = hash & mask;; index = (index + 1) & mask) {
    Slot& slot = slots_[index];
    if (slot.code == kFree || (slot.hash == hash && text_of(slot) == text)) return slot;
  }
}

void Categories::grow() {
  constexpr size_t kLeastSlots = 16;
  const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(std::max(kLeastSlots, 2 * slots_.size())));
  const size_t mask = slots_.size() - 1;
  for (const Slot& slot : old) {
    if (slot.code == kFree) continue;
    size_t index = slot.hash & mask;
    while (slots_[index].code != kFree) index = (index + 1) & mask;
    slots_[index] = slot;
  }
}

}  // namespace tapeflow::io
