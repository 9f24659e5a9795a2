#include "lib/plan/bound_plan.hpp"

#include <algorithm>
#include <cstring>

#include "lib/ops/support/patterns.hpp"
#include "lib/plan/offset_allocator.hpp"
#include "lib/plan/passes/passes.hpp"

namespace tapeflow {
namespace {

/// The hoisted programs, and last the body, after all passes.
std::vector<Program> optimized_stages(Program body) {
  std::vector<Program> stages;
  for (const Pass& pass : all_passes()) {
    // Hoisting comes before each pass that could fuse an invariant step with one that varies. The second time it takes
    // the steps that pack weights.
    const bool hoists_first = pass.function == block_rows || pass.function == fuse_elementwise;
    if (hoists_first && !body.invariant_arguments.empty()) {
      Program hoisted = body.hoist_invariant_steps();
      if (!hoisted.results.empty()) stages.push_back(std::move(hoisted));
    }
    for (Program& stage : stages) run_pass(pass.function, stage);
    run_pass(pass.function, body);
  }
  stages.push_back(std::move(body));
  return stages;
}

ValueId add_copy(Program& program, ValueId value) {
  const auto copy_bytes = [bytes = program.bytes(value)](Buffers buffers) {
    if (bytes > 0) std::memcpy(buffers.out<void>(), buffers.in<void>(0), bytes);
  };
  const ValueId copy = program.add_value(program.dtype(value), program.shape(value));
  program.steps.push_back({.op = &patterns::identity,
                           .inputs = {value},
                           .outputs = {copy},
                           .fused_kernel = std::make_shared<Kernel>(copy_bytes),
                           .label = "Copy"});
  return copy;
}

/// Makes each result a different output of a kernel, as PlanOptions::binds_memory requires.
void make_results_bindable(Program& program) {
  // For each value, the output of a kernel that has exactly its bytes, if there is one.
  std::vector<ValueId> written_as(program.values.size(), kNoValue);
  for (const Step& step : program.steps) {
    for (const ValueId output : step.outputs) {
      if (step.kind == Step::Kind::kernel) {
        written_as[output] = output;
      } else if (program.bytes(output) == program.bytes(step.inputs[0])) {
        written_as[output] = written_as[step.inputs[0]];
      }
    }
  }

  std::vector<bool> is_taken(program.values.size());
  for (ValueId& result : program.results) {
    const ValueId written = written_as[result];
    if (written == kNoValue || is_taken[written]) {
      result = add_copy(program, result);
    } else {
      is_taken[written] = true;
      result = written;
    }
  }
  program.remove_dead_steps();
}

}  // namespace

bool BoundPlan::can_bind(const Program& lowered) {
  const auto needs_tensors = [](const Step& step) { return step.kind == Step::Kind::tensors; };
  const auto is_known = [&](ValueId result) { return lowered.shape(result).is_fully_defined(); };
  return std::ranges::none_of(lowered.steps, needs_tensors) && std::ranges::all_of(lowered.results, is_known);
}

BoundPlan::BoundPlan(Program lowered) : num_arguments_(lowered.arguments.size()) {
  std::vector<Program> stages = optimized_stages(std::move(lowered));
  for (Program& stage : stages) {
    if (&stage != &stages.back()) {
      std::vector<size_t>& offsets = hoisted_offsets_.emplace_back();
      for (const ValueId result : stage.results) offsets.push_back(reserve(stage.bytes(result)));
    }
    make_results_bindable(stage);
    plans_.emplace_back(std::move(stage), PlanOptions{.binds_memory = true});
    frame_offsets_.push_back(reserve(plans_.back().frame_bytes()));
  }
}

size_t BoundPlan::reserve(size_t bytes) { return append_aligned(runner_bytes_, bytes); }

BoundPlan::Runner::Runner(const BoundPlan& plan, std::byte* memory)
    : plan_(plan),
      body_plan_(plan.plans_.back()),
      own_memory_(memory == nullptr ? pool::make_block(plan.runner_bytes_) : nullptr),
      memory_(memory == nullptr ? own_memory_.get() : memory),
      body_(body_plan_, memory_ + plan.frame_offsets_.back()),
      invariants_(plan.hoisted_offsets_.empty() ? 0 : plan.num_arguments_),
      has_run_hoisted_(plan.hoisted_offsets_.empty()) {}

void BoundPlan::Runner::bind_invariant(size_t position, const void* data) {
  bind_argument(position, data);
  if (!invariants_.empty()) invariants_[position] = data;
}

void BoundPlan::Runner::run_hoisted() {
  for (size_t stage = 0; stage < plan_.hoisted_offsets_.size(); ++stage) {
    const Plan& hoisted = plan_.plans_[stage];
    Plan::Frame frame(hoisted, memory_ + plan_.frame_offsets_[stage]);
    for (size_t i = 0; i < invariants_.size(); ++i) frame.bind_argument(i, invariants_[i]);

    const std::vector<size_t>& offsets = plan_.hoisted_offsets_[stage];
    for (size_t i = 0; i < offsets.size(); ++i) {
      std::byte* result = memory_ + offsets[i];
      frame.bind_result(i, result);
      body_.bind_argument(invariants_.size(), result);
      invariants_.push_back(result);
    }
    hoisted.run(frame);
  }
  has_run_hoisted_ = true;
}

}  // namespace tapeflow
