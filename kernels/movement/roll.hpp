// Copying an array while moving its items around some of its axes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tapeflow::kernels {

/// A roll along one axis. In each consecutive block of `block` bytes, the last `shift` bytes move to the front.
struct Rotation {
  int64_t block;
  int64_t shift;  // Above 0, and below `block`.
};

/// Copies `bytes` bytes with all the rotations applied. They must be in the order of their axes, outermost first.
void roll(std::span<const Rotation> rotations, const std::byte* from, std::byte* to, int64_t bytes);

}  // namespace tapeflow::kernels
