#include "lib/plan/scalar/code/buffer_layout.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "lib/core/pool.hpp"
#include "lib/plan/offset_allocator.hpp"

namespace tapeflow::scalars {
namespace {

/// Numbers the instructions in order, and finds the first and the last that need each buffer.
class Lifetimes {
 public:
  struct Interval {
    int first;
    int last;
  };

  explicit Lifetimes(const Code& code) : code_(code) { visit(code.body); }

  std::map<int, Interval> of_buffers;

 private:
  /// An instruction whose blocks are being visited.
  struct Enclosing {
    int number;
    std::vector<int> buffers = {};  // Those that it keeps alive until its end.
  };

  void visit(const Block& block) {
    for (const Instruction& instruction : block) {
      enclosing_.push_back({.number = ++last_number_});
      instruction.for_each_address([&](const Address& address, bool /*is_written*/) { note_use(address.buffer); });
      visit(instruction.body);
      visit(instruction.otherwise);
      for (const int buffer : enclosing_.back().buffers) of_buffers.at(buffer).last = last_number_;
      enclosing_.pop_back();
    }
  }

  // A use inside a nested loop happens in every iteration, so the buffer stays alive until the end of the enclosing
  // instruction at the depth where the buffer was declared.
  void note_use(int buffer) {
    Enclosing& user = enclosing_[std::min<size_t>(code_.buffers[buffer].depth, enclosing_.size() - 1)];
    of_buffers.try_emplace(buffer, Interval{.first = user.number, .last = user.number});
    user.buffers.push_back(buffer);
  }

  const Code& code_;
  std::vector<Enclosing> enclosing_;
  int last_number_ = 0;
};

}  // namespace

BufferLayout::BufferLayout(const Code& code, size_t alignment) : offsets(code.buffers.size()) {
  std::vector<std::tuple<int, bool, int>> events;  // An instruction, whether the buffer dies there, and the buffer.
  for (const auto& [buffer, lifetime] : Lifetimes(code).of_buffers) {
    used.push_back(buffer);
    if (code.buffers[buffer].kind != Buffer::Kind::local) continue;
    events.emplace_back(lifetime.first, false, buffer);
    events.emplace_back(lifetime.last, true, buffer);
  }
  std::ranges::sort(events);

  std::map<DType, OffsetAllocator> arenas;
  for (const auto& [instruction, dies, buffer] : events) {
    const Buffer& local = code.buffers[buffer];
    const size_t bytes = aligned_size(std::max<int64_t>(local.size, 1) * size_of(local.dtype), alignment);
    if (dies) {
      arenas[local.dtype].release(offsets[buffer], bytes);
    } else {
      offsets[buffer] = arenas[local.dtype].allocate(bytes);
    }
  }
  for (const auto& [dtype, arena] : arenas) arena_bytes[dtype] = arena.arena_bytes();
}

FrameLayout::FrameLayout(const Code& code) : buffers_(code, pool::kAlignment) {
  for (const int buffer : buffers_.used) {
    if (code.buffers[buffer].kind != Buffer::Kind::local) buffers_.offsets[buffer] = reserve(sizeof(void*));
  }
  bytes_ = aligned_size(bytes_);

  std::map<DType, size_t> arena_starts;
  for (const auto& [dtype, bytes] : buffers_.arena_bytes) arena_starts[dtype] = reserve(bytes);
  for (const int buffer : buffers_.used) {
    const Buffer& info = code.buffers[buffer];
    if (info.kind == Buffer::Kind::local) buffers_.offsets[buffer] += arena_starts.at(info.dtype);
  }
}

size_t FrameLayout::reserve(size_t bytes) { return append_aligned(bytes_, bytes, sizeof(uint64_t)); }

}  // namespace tapeflow::scalars
