#include "lib/plan/scalar/step_trial.hpp"

#include <algorithm>

#include "lib/plan/scalar/program_writer.hpp"
#include "lib/scalars/scalar_call.hpp"

namespace tapeflow {
namespace {

using Kind = scalars::Instruction::Kind;

/// Beyond these, a kernel is faster, or the compiler too slow.
struct Limits {
  int64_t elements;  // Of a tensor that is unrolled.
  int64_t computations;
  int64_t computations_in_lane;
};
constexpr Limits kInterpreted = {.elements = 64, .computations = 160, .computations_in_lane = 64};
constexpr Limits kCompiled = {.elements = 64, .computations = 512, .computations_in_lane = 160};

// The elements of a tensor in one lane. They cost more to load and store if the lanes are not side by side in memory.
constexpr int64_t kMostContiguousInLane = 32;
constexpr int64_t kMostStridedInLane = 16;

const Limits& limits_of(const Backend& backend) { return backend.compiles() ? kCompiled : kInterpreted; }

int64_t longest_extent(const Shape& shape) { return shape.rank() == 0 ? 1 : std::ranges::max(shape.dims()); }

bool has_form(const Step& step) {
  return step.is_plain_kernel() && !step.has_effects && !step.outputs.empty() && scalar_form_of(*step.op) != nullptr;
}

StepTrial measure(const scalars::Block& block) {
  StepTrial trial;
  for_each_instruction(block, [&](const scalars::Instruction& instruction) {
    if (instruction.kind == Kind::compute) ++trial.computations;
    if (instruction.kind == Kind::check) trial.may_fail = true;
  });
  return trial;
}

}  // namespace

std::optional<StepTrial> try_unrolled(const Program& program, const Step& step) {
  const Limits& limits = limits_of(*program.backend);
  const auto is_small = [&](ValueId value) { return program.size(value) <= limits.elements; };
  if (!has_form(step) || !std::ranges::all_of(step.outputs, is_small)) return std::nullopt;
  // A few elements may be selected from a tensor of any size.
  const auto counted_inputs = std::span(step.inputs).subspan(step.op->has(Trait::selects) ? 1 : 0);
  if (!std::ranges::all_of(counted_inputs, is_small)) return std::nullopt;

  scalars::Builder builder;
  const KernelArrays arrays(builder, program, step);
  write_step(builder, program, step, arrays.inputs, arrays.outputs);
  if (builder.has_declined()) return std::nullopt;
  const StepTrial trial = measure(builder.finish().body);
  return trial.computations <= limits.computations ? std::optional(trial) : std::nullopt;
}

std::optional<StepTrial> try_in_lanes(const Program& program, const Step& step, int64_t least_lanes) {
  if (!has_form(step)) return std::nullopt;
  const Limits& limits = limits_of(*program.backend);
  const int64_t lanes = longest_extent(program.shape(step.outputs[0]));
  const auto is_narrow = [&](ValueId value) { return program.size(value) <= lanes * kMostContiguousInLane; };
  const auto is_empty = [&](ValueId value) { return program.size(value) == 0; };
  if (lanes < least_lanes || std::ranges::any_of(step.outputs, is_empty)) return std::nullopt;
  if (!std::ranges::all_of(step.inputs, is_narrow) || !std::ranges::all_of(step.outputs, is_narrow))
    return std::nullopt;

  scalars::Builder builder;
  const KernelArrays arrays(builder, program, step);
  builder.lanes(lanes, builder.constant(int64_t{0}), builder.constant(lanes), [&] {
    write_step(builder, program, step, arrays.inputs, arrays.outputs);
    return std::vector<scalars::Array*>();
  });
  if (builder.has_declined()) return std::nullopt;

  StepTrial trial = measure(builder.finish().body);
  trial.lanes = lanes;
  bool is_cheap_to_move = true;
  const auto stride_of = [&](const scalars::Array* array) {
    const bool is_strided = array->lane_stride() > 1;
    if (is_strided && array->size() > lanes * kMostStridedInLane) is_cheap_to_move = false;
    return array->lane_stride();
  };
  std::ranges::transform(arrays.inputs, std::back_inserter(trial.input_strides), stride_of);
  std::ranges::transform(arrays.outputs, std::back_inserter(trial.output_strides), stride_of);
  if (!is_cheap_to_move || trial.computations > limits.computations_in_lane) return std::nullopt;
  return trial;
}

bool stays_in_registers(const Backend& backend, const Shape& shape, int64_t least_lanes) {
  if (backend.exports()) return shape.num_elements() <= 1;
  return shape.num_elements() <= limits_of(backend).elements && longest_extent(shape) < least_lanes;
}

int64_t cost_as_kernel(const Step& step) {
  constexpr int64_t kOfElementwise = 24;
  constexpr int64_t kOfOther = 100;
  if (step.kind == Step::Kind::alias) return 0;
  return is_elementwise(*step.op) ? kOfElementwise : kOfOther;
}

}  // namespace tapeflow
