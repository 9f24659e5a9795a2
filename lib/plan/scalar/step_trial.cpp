#include "lib/plan/scalar/step_trial.hpp"

#include <algorithm>
#include <span>

#include "lib/ops/reduce/interpolation.hpp"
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

// How many elements of a tensor one lane may have. Loads and stores cost more if the lanes are strided in memory.
constexpr int64_t kMostContiguousInLane = 32;
constexpr int64_t kMostStridedInLane = 16;

// Rolled loops are seldom vectorised, so a kernel is faster beyond this.
constexpr int64_t kMostRolledComputations = 1024;
constexpr int64_t kCostOfCostlyCall = 20;
// The length that is assumed for a loop whose bounds vary, as over a triangle.
constexpr int64_t kLengthOfVaryingLoop = 3;

const Limits& limits_of(const Backend& backend) { return backend.compiles() ? kCompiled : kInterpreted; }

int64_t longest_extent(const Shape& shape) { return shape.rank() == 0 ? 1 : std::ranges::max(shape.dims()); }

bool has_form(const Step& step) {
  return step.is_plain_kernel() && !step.has_effects && !step.outputs.empty() && scalar_form_of(*step.op) != nullptr;
}

/// Adds to `trial` what the block does in that many runs.
void measure(const scalars::Code& code, const scalars::Block& block, int64_t runs, StepTrial& trial) {
  for (const scalars::Instruction& instruction : block) {
    if (instruction.kind == Kind::compute) trial.computations += runs;
    if (instruction.is_costly()) trial.costly_calls += runs;
    if (instruction.kind == Kind::check) trial.may_fail = true;

    int64_t length = 1;
    if (instruction.kind == Kind::loop) {
      const scalars::Register end = instruction.operands[1];
      length = code.is_constant(end) ? code.registers[end].constant<int64_t>() : kLengthOfVaryingLoop;
    }
    measure(code, instruction.body, runs * length, trial);
    measure(code, instruction.otherwise, runs, trial);
  }
}

StepTrial measure(const scalars::Code& code) {
  StepTrial trial;
  measure(code, code.body, /*runs=*/1, trial);
  return trial;
}

/// The code of the step on its own, if its form covers it and its tensors have at most that many elements.
std::optional<scalars::Code> written_alone(const Program& program, const Step& step, int64_t most_elements) {
  const auto is_small = [&](ValueId value) { return program.size(value) <= most_elements; };
  if (!has_form(step) || !std::ranges::all_of(step.outputs, is_small)) return std::nullopt;
  // A few elements may be selected from a tensor of any size, or searched for in it.
  const bool reads_few_of_first = step.op->has(Trait::selects) || searches_table(*step.op);
  const auto counted_inputs = std::span(step.inputs).subspan(reads_few_of_first ? 1 : 0);
  if (!std::ranges::all_of(counted_inputs, is_small)) return std::nullopt;

  scalars::Builder builder;
  const KernelArrays arrays(builder, program, step);
  write_step(builder, program, step, arrays.inputs, arrays.outputs);
  if (builder.has_declined()) return std::nullopt;
  return builder.finish();
}

int64_t lanes_for(const Program& program, const Step& step) {
  const int64_t size = program.size(step.outputs[0]);
  const int64_t longest = longest_extent(program.shape(step.outputs[0]));
  const auto is_whole_or_scalar = [&](ValueId input) {
    return program.size(input) == size || program.size(input) == 1;
  };
  const bool may_be_flat = program.backend->compiles() && size > kCompiled.elements && size <= kMostElementsInBody &&
                           step.op->has(Trait::elementwise) && std::ranges::all_of(step.inputs, is_whole_or_scalar);
  const bool longest_axis_suits = longest >= kLeastLanes && size <= longest * kMostContiguousInLane;
  return may_be_flat && !longest_axis_suits ? size : longest;
}

}  // namespace

std::optional<StepTrial> try_unrolled(const Program& program, const Step& step) {
  const Limits& limits = limits_of(*program.backend);
  const std::optional<scalars::Code> code = written_alone(program, step, limits.elements);
  if (!code) return std::nullopt;
  const StepTrial trial = measure(*code);
  return trial.computations <= limits.computations ? std::optional(trial) : std::nullopt;
}

std::optional<StepTrial> try_rolled(const Program& program, const Step& step) {
  if (!program.backend->compiles()) return std::nullopt;
  Step rolled = step;
  rolled.is_rolled = true;
  const std::optional<scalars::Code> code = written_alone(program, rolled, kMostElementsInBody);
  if (!code) return std::nullopt;

  const StepTrial trial = measure(*code);
  const bool is_cheap = trial.computations + kCostOfCostlyCall * trial.costly_calls <= kMostRolledComputations;
  return is_cheap ? std::optional(trial) : std::nullopt;
}

std::optional<StepTrial> try_in_lanes(const Program& program, const Step& step, int64_t least_lanes) {
  if (!has_form(step) || step.is_rolled) return std::nullopt;
  const Limits& limits = limits_of(*program.backend);
  const int64_t lanes = lanes_for(program, step);
  const auto is_narrow = [&](ValueId value) { return program.size(value) <= lanes * kMostContiguousInLane; };
  const auto is_empty = [&](ValueId value) { return program.size(value) == 0; };
  if (lanes < least_lanes || std::ranges::any_of(step.outputs, is_empty)) return std::nullopt;
  if (!std::ranges::all_of(step.inputs, is_narrow) || !std::ranges::all_of(step.outputs, is_narrow)) {
    return std::nullopt;
  }

  scalars::Builder builder;
  const KernelArrays arrays(builder, program, step);
  builder.lanes(lanes, builder.constant(int64_t{0}), builder.constant(lanes), [&] {
    write_step(builder, program, step, arrays.inputs, arrays.outputs);
    return std::vector<scalars::Array*>();
  });
  if (builder.has_declined()) return std::nullopt;

  StepTrial trial = measure(builder.finish());
  trial.lanes = lanes;
  if (trial.computations > limits.computations_in_lane) return std::nullopt;

  const auto is_slow_to_move = [&](const scalars::Array* array) {
    return array->lane_stride() > 1 && array->size() > lanes * kMostStridedInLane;
  };
  if (std::ranges::any_of(arrays.inputs, is_slow_to_move) || std::ranges::any_of(arrays.outputs, is_slow_to_move)) {
    return std::nullopt;
  }
  for (const scalars::Array* input : arrays.inputs) trial.input_strides.push_back(input->lane_stride());
  for (const scalars::Array* output : arrays.outputs) trial.output_strides.push_back(output->lane_stride());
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
