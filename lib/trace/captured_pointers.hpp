// Noticing that a captured vector or pointer now leads to other tensors.
//
// Swapping or moving a vector or a smart pointer leaves its elements where they are, so HandleWatch sees nothing. But a
// lambda holds the address of each object that it captures by reference, and the first word of a vector or a smart
// pointer is the address of its contents. If the trace read a tensor among those contents, the trace is valid only
// while that word stays the same.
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
  /// Treats each word of a function object as if it were the address of a captured object. Call it before the function
  /// is traced.
  explicit CapturedPointers(std::span<const std::byte> function_object);

  /// After tracing, forgets the objects among whose contents the trace read no tensor.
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
