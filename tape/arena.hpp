// Memory for records, which must keep their addresses while more are added.
#pragma once

#include <algorithm>
#include <cstddef>

#include "lib/core/pool.hpp"

namespace tapeflow {

class Arena {
 public:
  /// Room for `count` objects. The caller constructs and destroys them.
  template <class T>
  T* allocate(size_t count) {
    static_assert(alignof(T) <= 8 && sizeof(T) % 8 == 0);
    const size_t bytes = count * sizeof(T);
    if (bytes > room_) {
      room_ = std::max(bytes, kChunkBytes);
      next_ = chunks_.emplace_back(pool::make_block(room_)).get();
    }
    room_ -= bytes;
    next_ += bytes;
    return reinterpret_cast<T*>(next_ - bytes);
  }

 private:
  static constexpr size_t kChunkBytes = 16 * 1024;

  pool::Vector<pool::Block> chunks_;
  std::byte* next_ = nullptr;
  size_t room_ = 0;
};

}  // namespace tapeflow
