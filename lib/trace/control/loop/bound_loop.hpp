// The fast way to run a Loop. Its body and condition are bound plans, the slices are read and the outputs written in
// place, and an iteration allocates nothing and looks nothing up.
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

  /// `body` gives the loop's needed fetches, and keeps the shapes of the carries. `inputs` are as for `prepare`.
  BoundLoop(const Loop& loop, const Tensors& inputs, const Flags& used_outputs, Program body,
            std::optional<Program> condition);

  /// The outputs of `buffers` are those used among the iterations and the last carries. Gives the iterations.
  int64_t run(Buffers buffers, Stacks& stacks) const;

 private:
  static constexpr int kUnused = -1;

  struct Carry {
    size_t feed;
    size_t bytes;
    size_t offset;  // Within each of the two blocks of memory between which the carries alternate.
    int output;     // Among the buffers, or kUnused.
  };
  struct Sequence {
    size_t feed;
    size_t slice_bytes;
  };

  void bind_captures(Buffers buffers, BoundPlan::Runner& body, std::optional<BoundPlan::Runner>& condition) const;
  bool holds(BoundPlan::Runner& condition, std::span<const void* const> carries) const;

  const Loop& loop_;
  bool gives_iterations_;
  std::vector<Carry> carries_;  // Only the needed ones, and likewise below.
  std::vector<Sequence> sequences_;
  std::vector<size_t> output_bytes_;  // What one iteration adds to each stack.
  size_t carry_bytes_ = 0;
  std::optional<BoundPlan> body_;
  std::optional<BoundPlan> condition_;
};

}  // namespace tapeflow
