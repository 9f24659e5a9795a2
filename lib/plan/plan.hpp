// A program made ready to run: a flat list of prepared calls over one arena.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "lib/core/pool.hpp"
#include "lib/graph/replay.hpp"
#include "lib/ops/train/batch_weight.hpp"
#include "lib/plan/layout.hpp"
#include "lib/plan/summed_results.hpp"

namespace tapeflow {

class Plan {
 public:
  /// For arguments with the dtypes and shapes of `fed`. The graph must outlive the plan.
  Plan(const GraphImpl& graph, const GraphCut& cut, std::span<const Tensor> fed);

  /// Any number of threads may run it at once. No tape sees it, and it takes memory from the pool alone.
  pool::Vector<Tensor> run(std::span<const Tensor> arguments) const;

 private:
  class Frame;

  /// A buffer's address: an offset from nothing, from the arena, or from a box.
  struct Address {
    int base;
    uintptr_t offset;
  };

  struct Call {
    int step;
    const Origin* origin;
    int kernel = -1;  // Or none, for a step on whole tensors.
    int first_address = 0;
    int first_free = 0;
    int end_free = 0;
    bool has_boxed_output = false;
    bool last_output_used = true;
  };

  Address address_of(ValueId value) const;
  int add_kernel(const Step& step);
  BatchWeight weight_of_result(size_t position, std::span<const Tensor> arguments) const;
  pool::Vector<Tensor> run_calls(std::span<const Tensor> arguments) const;
  void run_call(const Call& call, Frame& frame) const;
  void run_observed(const Call& call, Frame& frame) const;
  void run_kernel(const Call& call, Frame& frame) const;
  void run_on_tensors(const Call& call, Frame& frame) const;

  const GraphImpl& graph_;
  Program program_;
  Layout layout_;
  std::vector<Call> calls_;
  std::deque<Kernel> kernels_;
  std::vector<Address> addresses_;
  size_t most_buffers_ = 0;
  BatchWeight captured_weight_;
  std::map<size_t, UnsummedSources> summed_results_;
};

}  // namespace tapeflow
