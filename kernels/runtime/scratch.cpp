#include "kernels/runtime/scratch.hpp"

#include <hwy/base.h>

#include <array>
#include <bit>
#include <new>

namespace tapeflow::kernels {
namespace {

constexpr std::align_val_t kCacheLine{64};

// Larger requests are allocated and freed each time. So is every request under AddressSanitizer, which can then check
// accesses against the exact size.
constexpr size_t kMaxKeptBytes = HWY_IS_ASAN ? 0 : size_t{32} << 20;

// Requests that are nested deeper than this are also allocated and freed each time.
constexpr size_t kMaxKeptBlocks = 12;

struct Block {
  void* memory = nullptr;
  size_t bytes = 0;
};

// A thread's blocks, one for each depth of nesting. The stack has no destructor, so it stays usable by kernels that run
// from the destructors of other thread-local objects.
struct Stack {
  std::array<Block, kMaxKeptBlocks> blocks;
  size_t depth = 0;     // How many blocks are borrowed.
  bool closed = false;  // The thread is ending, and must keep no more blocks.
};
thread_local constinit Stack stack;

// Frees a thread's blocks when the thread ends.
struct StackCloser {
  ~StackCloser() {
    for (Block& block : stack.blocks) ::operator delete(block.memory, kCacheLine);
    stack = {.blocks = {}, .closed = true};
  }
};

void grow(Block& block, size_t bytes) {
  thread_local const StackCloser closer;
  const size_t capacity = std::bit_ceil(bytes);  // Rounding up is free: pages that are never touched take no memory.
  void* memory = ::operator new(capacity, kCacheLine);
  ::operator delete(block.memory, kCacheLine);
  block = {.memory = memory, .bytes = capacity};
}

}  // namespace

void* borrow_scratch(size_t count, size_t element_size) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, element_size, &bytes) || bytes > PTRDIFF_MAX) throw std::bad_alloc();

  Stack& mine = stack;
  if (bytes > kMaxKeptBytes || mine.depth == kMaxKeptBlocks || mine.closed) {
    return ::operator new(bytes, kCacheLine);
  }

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
