// Copying many runs of bytes that all have one length.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace tapeflow::kernels {

/// The cost of copying `bytes` bytes, in the unit of work of kernels/runtime/parallel.hpp.
constexpr int64_t copy_cost(int64_t bytes) { return 1 + bytes / 8; }

template <size_t kBytes>
struct CopyFixed {
  void operator()(std::byte* to, const std::byte* from) const { std::memcpy(to, from, kBytes); }
};

/// Calls `body(copy)`, where `copy(to, from)` copies `bytes` bytes, which may be any number. The usual sizes of single
/// items and of short rows get inline moves, because a call of memcpy would take longer than the move itself.
template <class Body>
void with_copier(int64_t bytes, const Body& body) {
  switch (bytes) {
    case 1:
      body(CopyFixed<1>());
      break;
    case 4:
      body(CopyFixed<4>());
      break;
    case 8:
      body(CopyFixed<8>());
      break;
    case 64:
      body(CopyFixed<64>());
      break;
    case 128:
      body(CopyFixed<128>());
      break;
    default:
      body([bytes](std::byte* to, const std::byte* from) { std::memcpy(to, from, bytes); });
  }
}

}  // namespace tapeflow::kernels
