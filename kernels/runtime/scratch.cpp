#include "kernels/runtime/scratch.hpp"

#include <hwy/base.h>

#include <array>
#include <bit>
#include <new>
#include <utility>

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

// A thread's blocks, one for each depth of nesting.
struct Stack {
  std::array<Block, kMaxKeptBlocks> blocks;
  size_t depth = 0;  // How many blocks are borrowed.
};

// A plain pointer, so that kernels can still run from the destructors of other thread-local objects. It is null before
// the first request, and again once the thread is ending.
[[gnu::tls_model("initial-exec")]] constinit thread_local Stack* stack = nullptr;

struct StackOwner {
  StackOwner() { stack = new Stack; }
  ~StackOwner() {
    for (const Block& block : stack->blocks) ::operator delete(block.memory, kCacheLine);
    delete std::exchange(stack, nullptr);
  }
};

[[gnu::noinline]] void start_stack() {
  constinit thread_local bool started = false;
  if (std::exchange(started, true)) return;
  thread_local const StackOwner owner;
}

void grow(Block& block, size_t bytes) {
  const size_t capacity = std::bit_ceil(bytes);  // Rounding up is free: pages that are never touched take no memory.
  void* memory = ::operator new(capacity, kCacheLine);
  ::operator delete(block.memory, kCacheLine);
  block = {.memory = memory, .bytes = capacity};
}

}  // namespace

void* borrow_scratch(size_t count, size_t element_size) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, element_size, &bytes) || bytes > PTRDIFF_MAX) throw std::bad_alloc();

  if (stack == nullptr) start_stack();
  if (bytes > kMaxKeptBytes || stack == nullptr || stack->depth == kMaxKeptBlocks) {
    return ::operator new(bytes, kCacheLine);
  }

  Block& block = stack->blocks[stack->depth];
  if (block.bytes < bytes) grow(block, bytes);
  ++stack->depth;
  return block.memory;
}

void return_scratch(void* memory) {
  if (stack != nullptr && stack->depth > 0 && stack->blocks[stack->depth - 1].memory == memory) {
    --stack->depth;
  } else {
    ::operator delete(memory, kCacheLine);
  }
}

}  // namespace tapeflow::kernels
