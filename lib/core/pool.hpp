// The memory pool behind tensors, tapes and plans.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace tapeflow::pool {

inline constexpr size_t kAlignment = 64;

/// Uninitialised memory. Throws an Error when the system has none.
void* allocate(size_t bytes);

/// Frees a block; `bytes` must be what was passed to `allocate`. Any thread may call it, even after main has returned.
void release(void* block, size_t bytes) noexcept;

struct Releaser {
  size_t bytes = 0;
  void operator()(std::byte* block) const { release(block, bytes); }
};
using Block = std::unique_ptr<std::byte[], Releaser>;

inline Block make_block(size_t bytes) { return Block(static_cast<std::byte*>(allocate(bytes)), {bytes}); }

/// A standard allocator over the pool.
template <class T>
struct Allocator {
  using value_type = T;

  Allocator() = default;
  template <class Other>
  Allocator(const Allocator<Other>& /*other*/) {}

  T* allocate(size_t count) { return static_cast<T*>(pool::allocate(count * sizeof(T))); }
  void deallocate(T* block, size_t count) { release(block, count * sizeof(T)); }
  bool operator==(const Allocator&) const = default;
};

/// A vector for data that is built and dropped in every training step. Once warm, it costs no malloc or page faults.
template <class T>
using Vector = std::vector<T, Allocator<T>>;

}  // namespace tapeflow::pool
