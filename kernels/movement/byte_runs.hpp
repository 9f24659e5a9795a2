// Copying many runs of bytes that all have one length.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace tapeflow::kernels {

/// The work of copying some bytes, as parallel.hpp counts it.
constexpr int64_t copy_cost(int64_t bytes) { return 1 + bytes / 8; }

template <size_t kBytes>
struct CopyFixed {
  void operator()(std::byte* to, const std::byte* from) const { std::memcpy(to, from, kBytes); }
};

/// Calls `body(copy)`, where `copy(to, from)` moves `bytes` bytes. Single items and the commonest short rows get inline
/// moves, because a call of memcpy would take longer than they do.
template <class Body>
void with_copier(int64_t bytes, const Body& body) {
  switch (bytes) {
    case 1:
      return body(CopyFixed<1>());
    case 4:
      return body(CopyFixed<4>());
    case 8:
      return body(CopyFixed<8>());
    case 64:
      return body(CopyFixed<64>());
    case 128:
      return body(CopyFixed<128>());
    default:
      return body([bytes](std::byte* to, const std::byte* from) { std::memcpy(to, from, bytes); });
  }
}

}  // namespace tapeflow::kernels
