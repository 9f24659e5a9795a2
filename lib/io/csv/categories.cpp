#include "lib/io/csv/categories.hpp"

#include <algorithm>
#include <numeric>

#include "lib/core/errors/fail.hpp"

namespace tapeflow::io {

uint32_t Categories::code_of(std::string_view text) {
  if (2 * size() >= slots_.size()) grow();
  uint32_t& slot = slot_for(text);
  if (slot == kFree) {
    if (size() == kFree) fail("a column passes the limit of {} categories", kFree);
    slot = static_cast<uint32_t>(size());
    letters_ += text;
    starts_.push_back(letters_.size());
  }
  return slot;
}

Categories::Sorted Categories::sorted() && {
  slots_ = std::vector<uint32_t>();
  std::vector<uint32_t> codes(size());
  std::iota(codes.begin(), codes.end(), 0);
  std::stable_sort(codes.begin(), codes.end(), [&](uint32_t a, uint32_t b) { return text_of(a) < text_of(b); });

  Sorted sorted{.texts = {}, .places = std::vector<uint32_t>(size())};
  sorted.texts.reserve(size());
  for (const uint32_t code : codes) {
    sorted.places[code] = static_cast<uint32_t>(sorted.texts.size());
    sorted.texts.emplace_back(text_of(code));
  }
  return sorted;
}

uint32_t& Categories::slot_for(std::string_view text) {
  const size_t mask = slots_.size() - 1;
  size_t index = std::hash<std::string_view>()(text) & mask;
  while (slots_[index] != kFree && text_of(slots_[index]) != text) index = (index + 1) & mask;
  return slots_[index];
}

void Categories::grow() {
  constexpr size_t kLeastSlots = 16;
  slots_.assign(std::max(kLeastSlots, 2 * slots_.size()), kFree);
  for (uint32_t code = 0; code < size(); ++code) slot_for(text_of(code)) = code;
}

}  // namespace tapeflow::io
