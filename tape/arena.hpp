// A bump allocator for the parts of a tape's records, which must keep their addresses while more are added.
#pragma once

#include <algorithm>
#include <cstddef>

#include "lib/core/pool.hpp"

namespace tapeflow {

class Arena {
 public:
  /// Uninitialised memory for `count` objects. The caller constructs and destroys them.
  template <class T>
  T* allocate(size_t count) {
    static_assert(alignof(T) <= kAlignment && sizeof(T) % kAlignment == 0);
    const size_t bytes = count * sizeof(T);
    if (bytes > room_) {
      room_ = std::max(bytes, kChunkBytes);
      next_ = chunks_.emplace_back(pool::make_block(room_)).get();
    }
    T* objects = reinterpret_cast<T*>(next_);
    next_ += bytes;
    room_ -= bytes;
    return objects;
  }

 private:
  static constexpr size_t kAlignment = 8;
  static constexpr size_t kChunkBytes = 16 * 1024;

  pool::Vector<pool::Block> chunks_;
  std::byte* next_ = nullptr;
  size_t room_ = 0;  // The bytes that are left in the last chunk.
};

}  // namespace tapeflow
