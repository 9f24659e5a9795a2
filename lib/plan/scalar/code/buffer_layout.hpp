// Which buffers a small program uses, and where its local ones lie.
#pragma once

#include <map>
#include <vector>

#include "lib/scalars/code.hpp"

namespace tapeflow::scalars {

/// Each dtype has an arena of its own, because C does not allow one array to hold several types. Locals whose lifetimes
/// do not overlap may share memory.
struct BufferLayout {
  /// Offsets are multiples of `alignment` bytes, or of the size of an element if that is more.
  BufferLayout(const Code& code, size_t alignment);

  std::vector<int> used;        // The buffers, in order.
  std::vector<size_t> offsets;  // For each buffer that is local, in bytes from the start of its arena.
  std::map<DType, size_t> arena_bytes;
};

/// The working memory of the interpreter and of compiled code. It starts with the address of each buffer that is not
/// local, then come the arenas, and then whatever else is reserved.
class FrameLayout {
 public:
  explicit FrameLayout(const Code& code);

  const std::vector<int>& used_buffers() const { return buffers_.used; }
  /// The offset in the frame of a local buffer's elements, or of any other buffer's address.
  size_t offset_of(int buffer) const { return buffers_.offsets[buffer]; }
  /// Returns the offset of room for that many bytes, aligned for any number.
  size_t reserve(size_t bytes);
  size_t bytes() const { return bytes_; }

 private:
  BufferLayout buffers_;
  size_t bytes_ = 0;
};

}  // namespace tapeflow::scalars
