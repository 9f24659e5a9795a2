// Where each value of a program lives while the program runs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lib/plan/program.hpp"

namespace tapeflow {

/// Most values are offsets into one arena. The arguments, the results, and the inputs and outputs of steps that work on
/// whole tensors cannot be. Each of those has a "box": a numbered slot that a run fills with a Tensor, or with a
/// pointer to its caller's memory. Argument i is in box i.
struct MemoryLayout {
  struct Place {
    enum class Kind { constant, arena, box };
    Kind kind = Kind::constant;
    int box = -1;          // Only for Kind::box.
    uintptr_t offset = 0;  // In bytes from the start of the arena or of the box's data. For a constant, its address.
  };

  struct DeadBox {
    int after_step;
    int box;
  };

  std::vector<Place> places;        // For each value.
  std::vector<char> is_boxed;       // For each value. An alias may also lie in its input's box without having its own.
  std::vector<DeadBox> dead_boxes;  // In the order of the steps.
  int num_boxes = 0;
  size_t arena_bytes = 0;
};

/// For each value, whether it needs a box of its own.
std::vector<char> find_boxed_values(const Program& program);

/// Places all values. Those whose lifetimes do not overlap may share memory.
MemoryLayout lay_out(const Program& program);

}  // namespace tapeflow
