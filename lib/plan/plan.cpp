#include "lib/plan/plan.hpp"

#include <algorithm>
#include <chrono>

#include "lib/core/errors/fail.hpp"
#include "lib/dispatch/checked_call.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/dispatch/observer.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/plan/offset_allocator.hpp"

namespace tapeflow {
namespace {

using Place = MemoryLayout::Place;

/// Checks what PlanOptions::binds_memory asks of a program.
void require_bindable(const Program& program) {
  std::vector<bool> can_be_result(program.values.size());
  for (const Step& step : program.steps) {
    if (step.kind == Step::Kind::tensors) fail("{}: it cannot run in a plan whose memory is bound", step.op->name());
    for (const ValueId output : step.outputs) can_be_result[output] = step.kind == Step::Kind::kernel;
  }
  for (const ValueId result : program.results) {
    if (!can_be_result[result]) fail("each result of a plan whose memory is bound must come from a kernel");
    can_be_result[result] = false;  // One value cannot be bound to two addresses.
  }
}

void run_control(const Step& step, std::span<const Input> inputs, std::span<Tensor> outputs) try {
  Tensors tensors;
  for (const Input& input : inputs) tensors.push_back(*input);
  std::ranges::move(step.run_on_tensors(tensors), outputs.begin());
} catch (...) {
  rethrow_from(step.op->name());
}

}  // namespace

Plan::Plan(Program program, PlanOptions options)
    : program_(std::move(program)), options_(options), layout_(lay_out(program_)) {
  if (options_.binds_memory) {
    require_bindable(program_);
    layout_.dead_boxes.clear();  // The boxes hold no tensors to release.
    for (const ValueId result : program_.results) result_boxes_.push_back(box_of(result));
  }
  prepare_steps();

  const size_t table_bytes = num_bases() * sizeof(uintptr_t) + most_buffers_ * sizeof(void*);
  arena_start_ = aligned_size(table_bytes);
}

void Plan::prepare_steps() {
  const ValueUses uses(program_);
  const auto is_boxed = [&](ValueId value) { return layout_.is_boxed[value] != 0; };
  const std::vector<MemoryLayout::DeadBox>& dead_boxes = layout_.dead_boxes;
  int next_dead_box = 0;

  for (int position = 0; position < std::ssize(program_.steps); ++position) {
    const Step& step = program_.steps[position];
    PreparedStep prepared{
        .step = &step,
        .origin = step.provenance.origin,
        .makes_tensors = !options_.binds_memory && std::ranges::any_of(step.outputs, is_boxed),
        .last_output_used = step.outputs.empty() || uses.count[step.outputs.back()] > 0,
    };
    if (step.kind == Step::Kind::kernel) prepare_kernel(prepared);

    prepared.first_dead_box = next_dead_box;
    while (next_dead_box < std::ssize(dead_boxes) && dead_boxes[next_dead_box].after_step == position) ++next_dead_box;
    prepared.end_dead_box = next_dead_box;

    const bool empties_boxes = prepared.first_dead_box < prepared.end_dead_box;
    if (step.kind != Step::Kind::alias || prepared.makes_tensors || empties_boxes) steps_.push_back(prepared);
  }
}

void Plan::prepare_kernel(PreparedStep& prepared) {
  const Step& step = *prepared.step;
  const OriginScope in_node = OriginScope::in_node(prepared.origin);
  kernels_.push_back(program_.kernel_of(step));
  prepared.kernel = &kernels_.back();

  prepared.first_address = static_cast<int>(addresses_.size());
  for (const ValueId input : step.inputs) addresses_.push_back(address_of(input));
  for (const ValueId output : step.outputs) addresses_.push_back(address_of(output));
  prepared.num_inputs = static_cast<int>(step.inputs.size());
  prepared.num_buffers = static_cast<int>(step.inputs.size() + step.outputs.size());
  most_buffers_ = std::max(most_buffers_, prepared.num_buffers);
}

Plan::Address Plan::address_of(ValueId value) const {
  const Place& place = layout_.places[value];
  if (place.kind == Place::Kind::constant) return {.base = kNullBase, .offset = place.offset};
  if (place.kind == Place::Kind::arena) return {.base = kArenaBase, .offset = place.offset};
  return {.base = kFirstBoxBase + place.box, .offset = place.offset};
}

pool::Vector<Tensor> Plan::run(std::span<const Tensor> arguments) const {
  const pool::Block memory = pool::make_block(frame_bytes());
  Frame frame(*this, memory.get());
  for (size_t i = 0; i < arguments.size(); ++i) frame.store(box_of(program_.arguments[i]), arguments[i]);

  run(frame);

  // A result may be an argument, a constant or another result. Tapes tell tensors apart by id, so each gets a new view.
  pool::Vector<Tensor> results;
  results.reserve(program_.results.size());
  for (const ValueId result : program_.results) {
    const Tensor& tensor = tensor_of(result, frame);
    results.push_back(view_tensor(tensor, impl(tensor).shape));
  }
  return results;
}

void Plan::run(Frame& frame) const {
  OriginScope in_node = OriginScope::in_node(nullptr);
  for (const PreparedStep& prepared : steps_) {
    in_node.set_node(prepared.origin);
    if (this_context.observer == nullptr || prepared.step->runs_own_steps) {
      run_step(prepared, frame);
    } else {
      run_and_report(prepared, frame);
    }
    for (int i = prepared.first_dead_box; i < prepared.end_dead_box; ++i) {
      frame.tensors_[layout_.dead_boxes[i].box] = Tensor();
    }
  }
}

inline void Plan::run_step(const PreparedStep& prepared, Frame& frame) const {
  if (prepared.kernel != nullptr) {
    run_kernel(prepared, frame);
  } else {
    run_on_tensors(prepared, frame);
  }
}

void Plan::run_and_report(const PreparedStep& prepared, Frame& frame) const {
  const auto start = std::chrono::steady_clock::now();
  run_step(prepared, frame);
  const auto end = std::chrono::steady_clock::now();

  const Step& step = *prepared.step;
  if (step.kind == Step::Kind::alias) return;
  const std::vector<Input> inputs = program_.inputs_of(step);
  Tensors outputs;
  for (const ValueId output : step.outputs) outputs.push_back(program_.values[output]);
  // The profiler skips a step that has a function among its attributes, and counts that function's kernels instead. A
  // small program runs no other kernels, so it is reported without attributes.
  const ListOf<Attr> attrs = step.inline_code == nullptr ? ListOf<Attr>(step.attrs) : ListOf<Attr>();
  this_context.observer->ran({.op = step.name(),
                              .inputs = inputs,
                              .outputs = outputs,
                              .attrs = attrs,
                              .backward = this_context.in_backward_pass || step.provenance.backward,
                              .traced = true,
                              .start = start,
                              .end = end});
}

void Plan::run_kernel(const PreparedStep& prepared, Frame& frame) const {
  try {
    if (prepared.makes_tensors) allocate_boxed_outputs(*prepared.step, frame);
    const Address* addresses = addresses_.data() + prepared.first_address;
    void** buffers = frame.buffers_;
    for (int i = 0; i < prepared.num_buffers; ++i) buffers[i] = frame.resolve(addresses[i]);
    (*prepared.kernel)(Buffers(buffers, buffers + prepared.num_inputs));
  } catch (...) {
    if (prepared.step->runs_own_steps) throw;
    rethrow_from(prepared.step->op->name());
  }
}

inline void Plan::allocate_boxed_outputs(const Step& step, Frame& frame) const {
  for (const ValueId output : step.outputs) {
    if (layout_.is_boxed[output] == 0) continue;
    frame.store(box_of(output), allocate_tensor(program_.dtype(output), program_.shape(output)));
  }
}

void Plan::run_on_tensors(const PreparedStep& prepared, Frame& frame) const {
  const Step& step = *prepared.step;
  if (step.kind == Step::Kind::alias) {
    if (!prepared.makes_tensors) return;
    const ValueId output = step.outputs[0];
    frame.store(box_of(output), view_tensor(tensor_of(step.inputs[0], frame), program_.shape(output)));
    return;
  }

  // Reads of variables skip the checks below. A variable's shape is fixed, and checking it again would take a tenth of
  // a small training step.
  if (step.op == &kReadVariable) {
    frame.store(box_of(step.outputs[0]), state_of(tensor_of(step.inputs[0], frame)).snapshot());
    return;
  }

  pool::Vector<Input> inputs;
  inputs.reserve(step.inputs.size());
  for (const ValueId input : step.inputs) inputs.emplace_back(tensor_of(input, frame));
  pool::Vector<Tensor> outputs(step.outputs.size());
  if (step.run_on_tensors) {
    run_control(step, inputs, outputs);
  } else {
    CheckedCall(*step.op, inputs, step.attrs).run(outputs, prepared.last_output_used);
  }

  for (size_t i = 0; i < outputs.size(); ++i) {
    // Later kernels were prepared for the inferred shape, and could run past the end of a tensor of another.
    const Shape& inferred = program_.shape(step.outputs[i]);
    if (!inferred.is_compatible_with(impl(outputs[i]).shape)) {
      fail("{}: gave the shape {} where {} was inferred", step.op->name(), outputs[i].shape(), inferred);
    }
    frame.store(box_of(step.outputs[i]), std::move(outputs[i]));
  }
}

/// For a value that is boxed or a constant.
inline const Tensor& Plan::tensor_of(ValueId value, const Frame& frame) const {
  const Place& place = layout_.places[value];
  return place.kind == Place::Kind::box ? frame.tensors_[place.box] : program_.values[value];
}

}  // namespace tapeflow
