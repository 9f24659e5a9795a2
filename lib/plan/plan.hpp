// The executor: a program with its kernels prepared and its memory laid out.
//
// A plan never changes once it is made, and all that a run writes is in a Frame. So any number of threads can run one
// plan at once, each on a frame of its own, and a kernel can run another plan inside a step.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "lib/core/pool.hpp"
#include "lib/plan/memory_layout.hpp"
#include "lib/plan/program.hpp"

namespace tapeflow {

struct PlanOptions {
  /// Whether the arguments and results are memory that the caller binds to a Frame, rather than tensors. Such a run
  /// allocates nothing. Every result must then be a different output of a kernel, and no step may need whole tensors.
  bool binds_memory = false;
};

class Plan {
 public:
  class Frame;

  /// Takes the program as it is: running the passes on it first is up to the caller.
  explicit Plan(Program program, PlanOptions options = {});
  Plan(const Plan&) = delete;

  /// Runs a plan without `binds_memory` on a frame from the pool. No tape sees its ops.
  pool::Vector<Tensor> run(std::span<const Tensor> arguments) const;

  /// The code that made the backend must call its `finish` before the plan's first run.
  Backend& backend() const { return *program_.backend; }

  /// How much memory a Frame for this plan needs.
  size_t frame_bytes() const { return arena_start_ + layout_.arena_bytes; }
  /// Runs a plan with `binds_memory` on the memory that is bound to the frame now.
  void run(Frame& frame) const;

 private:
  // The entries of a frame's table of base addresses.
  static constexpr int kNullBase = 0;  // This entry holds zero, because a constant's offset is its absolute address.
  static constexpr int kArenaBase = 1;
  static constexpr int kFirstBoxBase = 2;

  /// An offset in bytes from one entry of the table of base addresses.
  struct Address {
    int base;
    uintptr_t offset;
  };

  /// What a run needs to know of a step. An alias that has nothing to do at run time gets no PreparedStep.
  struct PreparedStep {
    const Step* step;
    const Origin* origin;
    const Kernel* kernel = nullptr;  // Null unless the step is of Kind::kernel.
    // The kernel's inputs and then its outputs, as a range of `addresses_`.
    int first_address = 0;
    int num_inputs = 0;
    int num_buffers = 0;
    // The boxes to empty after the step, as a range of `layout_.dead_boxes`.
    int first_dead_box = 0;
    int end_dead_box = 0;
    bool makes_tensors = false;  // Whether it puts a new Tensor in the box of some output.
    bool last_output_used = true;
  };

  void prepare_steps();
  void prepare_kernel(PreparedStep& prepared);
  Address address_of(ValueId value) const;
  int box_of(ValueId value) const { return layout_.places[value].box; }
  int num_bases() const { return kFirstBoxBase + layout_.num_boxes; }

  void run_step(const PreparedStep& prepared, Frame& frame) const;
  void run_and_report(const PreparedStep& prepared, Frame& frame) const;
  void run_kernel(const PreparedStep& prepared, Frame& frame) const;
  void run_on_tensors(const PreparedStep& prepared, Frame& frame) const;
  void allocate_boxed_outputs(const Step& step, Frame& frame) const;
  const Tensor& tensor_of(ValueId value, const Frame& frame) const;

  Program program_;
  PlanOptions options_;
  MemoryLayout layout_;
  std::vector<PreparedStep> steps_;
  std::deque<Kernel> kernels_;  // A deque, because `steps_` points into it.
  std::vector<Address> addresses_;
  std::vector<int> result_boxes_;  // Only with `binds_memory`.
  int most_buffers_ = 0;           // Of any one kernel.
  size_t arena_start_ = 0;         // In a frame's memory.
};

/// The working memory of a run. A frame may serve many runs in turn, and a binding lasts until it is replaced.
class Plan::Frame {
 public:
  /// `memory` has `plan.frame_bytes()` bytes and is aligned to pool::kAlignment. It holds the table of base addresses,
  /// then the pointers that are passed to a kernel, then the arena. The memory and the plan must outlive the frame.
  Frame(const Plan& plan, std::byte* memory)
      : plan_(plan),
        bases_(reinterpret_cast<uintptr_t*>(memory)),
        buffers_(reinterpret_cast<void**>(bases_ + plan.num_bases())),
        tensors_(plan.options_.binds_memory ? 0 : plan.layout_.num_boxes) {
    bases_[kNullBase] = 0;
    bases_[kArenaBase] = reinterpret_cast<uintptr_t>(memory + plan.arena_start_);
  }
  Frame(const Frame&) = delete;

  /// These set the address of an argument's or a result's elements. The plan does not detect overlap, so two bindings
  /// may overlap only if the kernels that use them can work in place.
  void bind_argument(size_t position, const void* data) { bind(static_cast<int>(position), data); }
  void bind_result(size_t position, void* data) { bind(plan_.result_boxes_[position], data); }

 private:
  friend class Plan;

  void bind(int box, const void* data) { bases_[kFirstBoxBase + box] = reinterpret_cast<uintptr_t>(data); }
  void store(int box, Tensor tensor) {
    bind(box, impl(tensor).data);
    tensors_[box] = std::move(tensor);
  }
  void* resolve(Address address) const { return reinterpret_cast<void*>(bases_[address.base] + address.offset); }

  const Plan& plan_;
  uintptr_t* bases_;
  void** buffers_;
  pool::Vector<Tensor> tensors_;  // For each box, or none at all with `binds_memory`.
};

}  // namespace tapeflow
