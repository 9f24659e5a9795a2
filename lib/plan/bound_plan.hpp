// The plan for the body of a loop or a branch, or for a slice of a batch. It is "bound" because the caller binds its
// arguments and results to addresses instead of passing tensors. So it can run many times without allocating.
#pragma once

#include <deque>
#include <vector>

#include "lib/plan/plan.hpp"

namespace tapeflow {

class BoundPlan {
 public:
  class Runner;

  /// Whether all the shapes of a program are known, and none of its steps needs whole tensors.
  static bool can_bind(const Program& lowered);

  /// Runs the passes. The steps that depend only on the program's `invariant_arguments` are hoisted: a Runner runs them
  /// once, however often it runs the rest.
  explicit BoundPlan(Program lowered);

  /// How much memory a Runner needs.
  size_t runner_bytes() const { return runner_bytes_; }

 private:
  size_t reserve(size_t bytes);

  size_t num_arguments_;
  // Each plan takes the caller's arguments and then the results of all the plans before it. The last one is the body,
  // and the others hold what was hoisted from it.
  std::deque<Plan> plans_;
  // These are offsets into the memory of a Runner.
  std::vector<size_t> frame_offsets_;
  std::vector<std::vector<size_t>> hoisted_offsets_;  // For each result of each plan but the last.
  size_t runner_bytes_ = 0;
};

/// The working memory for any number of runs on one thread. A binding stays in force until it is replaced. No result
/// may overlap an argument or another result.
class BoundPlan::Runner {
 public:
  /// `memory` has `plan.runner_bytes()` bytes and is aligned to pool::kAlignment. If it is null, the pool gives it.
  explicit Runner(const BoundPlan& plan, std::byte* memory = nullptr);

  /// An invariant argument must be bound with this, and before the first run.
  void bind_invariant(size_t position, const void* data);
  void bind_argument(size_t position, const void* data) { body_.bind_argument(position, data); }
  void bind_result(size_t position, void* data) { body_.bind_result(position, data); }

  void run() {
    if (!has_run_hoisted_) run_hoisted();
    body_plan_.run(body_);
  }

 private:
  void run_hoisted();

  const BoundPlan& plan_;
  const Plan& body_plan_;
  pool::Block own_memory_;
  std::byte* memory_;
  Plan::Frame body_;
  pool::Vector<const void*> invariants_;  // For each argument. Empty if nothing was hoisted.
  bool has_run_hoisted_;
};

}  // namespace tapeflow
