#include "kernels/movement/roll.hpp"

#include <algorithm>
#include <cstring>

#include "kernels/movement/byte_runs.hpp"
#include "kernels/movement/strided_copy.hpp"
#include "kernels/runtime/parallel.hpp"

namespace tapeflow::kernels {
namespace {

// Short blocks are rotated this many bytes at a time, so that the second pass over them finds them in the cache.
constexpr int64_t kChunkBytes = 8192;
constexpr int64_t kLongestShortBlock = 1024;

// Two calls of memcpy for each short block would take longer than the moves. So one call puts the longer part of every
// block in its place, and a second pass overwrites the shorter parts.
void rotate_short_blocks(Rotation rotation, const std::byte* from, std::byte* to, int64_t bytes) {
  const int64_t rest = rotation.block - rotation.shift;
  const auto copy_parts = [=](int64_t from_start, int64_t to_start, int64_t part_bytes) {
    with_copier(part_bytes, [=](auto copy) {
      for (int64_t at = 0; at < bytes; at += rotation.block) copy(to + at + to_start, from + at + from_start);
    });
  };
  if (rotation.shift <= rest) {
    std::memcpy(to + rotation.shift, from, bytes - rotation.shift);
    copy_parts(/*from_start=*/rest, /*to_start=*/0, rotation.shift);
  } else {
    std::memcpy(to, from + rest, bytes - rest);
    copy_parts(/*from_start=*/0, /*to_start=*/rotation.shift, rest);
  }
}

// `roll` on the calling thread, except that a single large block may be shared among threads in turn.
void roll_blocks(std::span<const Rotation> rotations, const std::byte* from, std::byte* to, int64_t bytes) {
  const Rotation outer = rotations.front();
  if (rotations.size() == 1 && outer.block <= kLongestShortBlock) {
    const int64_t chunk = kChunkBytes / outer.block * outer.block;
    for (int64_t at = 0; at < bytes; at += chunk) {
      rotate_short_blocks(outer, from + at, to + at, std::min(chunk, bytes - at));
    }
    return;
  }
  const int64_t rest = outer.block - outer.shift;
  for (int64_t at = 0; at < bytes; at += outer.block) {
    roll(rotations.subspan(1), from + at + rest, to + at, outer.shift);
    roll(rotations.subspan(1), from + at, to + at + outer.shift, rest);
  }
}

}  // namespace

void roll(std::span<const Rotation> rotations, const std::byte* from, std::byte* to, int64_t bytes) {
  if (rotations.empty()) return copy_bytes(from, to, bytes);
  const int64_t block = rotations.front().block;
  parallel_for(bytes / block, copy_cost(block), [&](int64_t begin, int64_t end) {
    roll_blocks(rotations, from + begin * block, to + begin * block, (end - begin) * block);
  });
}

}  // namespace tapeflow::kernels
