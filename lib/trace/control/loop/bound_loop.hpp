// Running a Loop whose body needs kernels. Its body and condition are bound plans, the slices are read and the outputs
// written in place, and an iteration allocates nothing and looks nothing up.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "lib/plan/bound_plan.hpp"
#include "lib/trace/control/loop/loop.hpp"

namespace tapeflow {

class BoundLoop {
 public:
  /// Where the used stacks go.
  struct Stacks {
    pool::Vector<std::byte*> starts = {};
    int64_t capacity = 0;  // In iterations.
    /// For a loop with a condition: raises the capacity, and moves the stacks to memory of that size.
    std::function<void(Stacks&)> grow = {};
  };

  /// `body` gives the loop's needed fetches, and keeps the shapes of the carries.
  BoundLoop(const Loop& loop, const Flags& used_outputs, Program body, std::optional<Program> condition);

  /// The outputs of `buffers` are those used among the iterations and the last carries. Returns the iterations.
  int64_t run(Buffers buffers, Stacks& stacks) const;
  /// The same if the stacks have been allocated, and are the further outputs of `buffers`.
  void run(Buffers buffers) const;

 private:
  class Run;

  static constexpr int kNone = -1;

  /// Where a carry is stored between two iterations. Every home but `own_memory` saves the body a copy.
  enum class Home {
    own_memory,   // In one of two blocks, which alternate.
    slice,        // In a sequence, because the body gives its slice as the next carry.
    output,       // In a stack, because the body gives the next carry as an output too.
    next_output,  // In a stack, at the next iteration's position, because the body gives the carry it got as an output.
  };

  struct Carry {
    size_t feed;
    size_t bytes;
    size_t offset;  // Within each block of own memory.
    int output;     // Among the buffers, or kNone.
    Home home = Home::own_memory;
    size_t host = 0;     // The position of the sequence or the stack that is its home.
    int result = kNone;  // Among the body's.
  };
  struct Sequence {
    size_t feed;
    size_t slice_bytes;
  };
  struct Stack {
    size_t slice_bytes;
    int result = kNone;  // Among the body's. It has none if it is the home of a carry.
  };

  /// Chooses the homes, and drops the results of `body` that are no longer needed as a consequence.
  void choose_homes(Program& body);

  const Loop& loop_;
  bool gives_iterations_;
  int first_stack_output_ = 0;
  std::vector<Carry> carries_;  // Only the needed ones, and likewise below.
  std::vector<Sequence> sequences_;
  std::vector<Stack> stacks_;
  size_t carry_bytes_ = 0;
  std::optional<BoundPlan> body_;
  std::optional<BoundPlan> condition_;
};

}  // namespace tapeflow
