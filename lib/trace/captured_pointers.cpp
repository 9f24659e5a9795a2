#include "lib/trace/captured_pointers.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "lib/core/tracking/peek.hpp"

namespace tapeflow {
namespace {

// A function object with more words than this holds data by value, so its further words are not examined.
constexpr size_t kMostCaptures = 128;
// A pointer does not say how large its target is. A module or a small struct has a tensor within this many bytes.
constexpr uintptr_t kReachOfPointer = 512;
constexpr uintptr_t kMostBytesOfVector = 1 << 20;

bool is_address(uintptr_t word) {
  char first_byte = 0;
  return word % alignof(Tensor) == 0 && peek(reinterpret_cast<const void*>(word), &first_byte, 1);
}

}  // namespace

CapturedPointers::CapturedPointers(std::span<const std::byte> function_object) {
  const size_t count = std::min(function_object.size() / sizeof(void*), kMostCaptures);
  for (size_t i = 0; i < count; ++i) {
    const void* object = nullptr;
    std::memcpy(&object, function_object.data() + i * sizeof(void*), sizeof(void*));

    // Read the object as if it were a std::vector. That fails if the word is a number that was captured by value.
    std::array<uintptr_t, 3> words{};
    if (!peek(object, words.data(), sizeof(words))) continue;
    const auto [begin, end, end_of_capacity] = words;
    if (!is_address(begin)) continue;  // The object is something like a counter, which may change freely.

    const bool may_be_vector = begin < end && end <= end_of_capacity && end_of_capacity - begin <= kMostBytesOfVector;
    uintptr_t end_of_contents = begin + kReachOfPointer;
    if (may_be_vector) end_of_contents = std::max(end_of_contents, end);
    captures_.push_back({.object = object, .contents = begin, .end_of_contents = end_of_contents});
  }
}

void CapturedPointers::keep_those_used_by(const HandleWatch& trace) {
  std::erase_if(captures_, [&](const Capture& capture) {
    return !trace.has_read_between(capture.contents, capture.end_of_contents);
  });
}

bool CapturedPointers::are_unchanged() const {
  for (const Capture& capture : captures_) {
    if (std::memcmp(capture.object, &capture.contents, sizeof(capture.contents)) != 0) return false;
  }
  return true;
}

}  // namespace tapeflow
