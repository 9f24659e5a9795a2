// Noticing that a captured vector or pointer now leads to other tensors.
//
// Swapping or moving a vector or a smart pointer leaves its elements where they are, so HandleWatch sees nothing. But a
// lambda holds the address of each thing that it captures by reference, and both kinds start with the address of their
// contents. If a tensor that the trace read lies there, the trace holds only while that address stays the same.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "lib/core/tracking/handle_watch.hpp"

namespace tapeflow {

class CapturedPointers {
 public:
  CapturedPointers() = default;
  /// Looks behind each word of a function object, before that is traced.
  explicit CapturedPointers(std::span<const std::byte> function_object);

  /// After the trace, forgets the words that did not lead to a tensor which it read.
  void keep_those_used_by(const HandleWatch& trace);

  bool empty() const { return captures_.empty(); }
  bool are_unchanged() const;

 private:
  struct Capture {
    const void* object;
    uintptr_t contents;  // The first word of the object.
    uintptr_t end_of_contents;
  };

  std::vector<Capture> captures_;
};

}  // namespace tapeflow
