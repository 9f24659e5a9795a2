#include "kernels/runtime/scratch.hpp"

#include <hwy/base.h>

#include <array>
#include <bit>
#include <new>

namespace tapeflow::kernels {
namespace {

constexpr std::align_val_t kCacheLine{64};

// A larger block goes back to the system. A sanitizer must see every loan as an allocation of its exact size.
constexpr size_t kMaxKeptBytes = HWY_IS_ASAN ? 0 : size_t{32} << 20;

struct Block {
  void* memory = nullptr;
  size_t bytes = 0;
};

// One block for each depth of nesting. It has no destructor, so kernels still run while a thread's objects are ending.
struct Stack {
  std::array<Block, 12> blocks;
  size_t depth = 0;
  bool closed = false;
};
thread_local constinit Stack stack;

struct StackCloser {
  ~StackCloser() {
    for (Block& block : stack.blocks) ::operator delete(block.memory, kCacheLine);
    stack = {.blocks = {}, .closed = true};
  }
};

void grow(Block& block, size_t bytes) {
  thread_local const StackCloser closer;
  const size_t capacity = std::bit_ceil(bytes);  // Pages that are never touched cost nothing.
  void* memory = ::operator new(capacity, kCacheLine);
  ::operator delete(block.memory, kCacheLine);
  block = {memory, capacity};
}

}  // namespace

void* borrow_scratch(size_t count, size_t element_size) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, element_size, &bytes) || bytes > PTRDIFF_MAX) throw std::bad_alloc();
  Stack& mine = stack;
  if (bytes > kMaxKeptBytes || mine.depth == mine.blocks.size() || mine.closed)
    return ::operator new(bytes, kCacheLine);
  Block& block = mine.blocks[mine.depth];
  if (block.bytes < bytes) grow(block, bytes);
  ++mine.depth;
  return block.memory;
}

void return_scratch(void* memory) {
  Stack& mine = stack;
  if (mine.depth > 0 && mine.blocks[mine.depth - 1].memory == memory) {
    --mine.depth;
  } else {
    ::operator delete(memory, kCacheLine);
  }
}

}  // namespace tapeflow::kernels
