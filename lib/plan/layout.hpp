// Where each value of a program lives while it runs.
#pragma once

#include <cstddef>
#include <vector>

#include "lib/plan/program.hpp"

namespace tapeflow {

/// Most values are offsets into one arena. Those that must be real tensors are boxed: arguments, results, and whatever
/// a step on whole tensors takes or gives.
struct Layout {
  struct Place {
    enum class Kind { constant, arena, box };
    Kind kind = Kind::constant;
    int box = -1;
    uintptr_t offset = 0;  // For a constant, its address.
  };

  std::vector<Place> places;               // For each value.
  std::vector<char> is_tensor;             // For each value, whether it has a box of its own.
  std::vector<std::pair<int, int>> frees;  // A step's position and a box that is dead after it, in order.
  int boxes = 0;
  size_t arena_bytes = 0;
};

/// For each value, whether it must be a real tensor.
std::vector<char> find_tensors(const Program& program);

/// Gives values whose lives do not overlap the same memory.
Layout lay_out(const Program& program);

}  // namespace tapeflow
