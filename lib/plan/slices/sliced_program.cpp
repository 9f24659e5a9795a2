#include "lib/plan/slices/sliced_program.hpp"

#include <algorithm>
#include <numeric>

#include "lib/dispatch/checked_call.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/plan/slices/loop_slicing.hpp"

namespace tapeflow {
namespace {

/// A reshape turns one cut axis into another if as many elements come before each.
Slicings slice_alias(const Program& program, const Step& alias) {
  const Shape& from = program.shape(alias.inputs[0]);
  const Shape& to = program.shape(alias.outputs[0]);
  Slicings slicings;
  const auto add_way = [&](int input_axis, int output_axis) {
    Slicing way{.inputs = std::vector(alias.inputs.size(), Slicing::kWhole), .outputs = {output_axis}};
    way.inputs[0] = input_axis;
    slicings.ways.push_back(std::move(way));
  };

  for (int input_axis = 0; input_axis < from.rank(); ++input_axis) {
    for (int output_axis = 0; output_axis < to.rank(); ++output_axis) {
      if (runs_in_slice(from, input_axis) == runs_in_slice(to, output_axis)) add_way(input_axis, output_axis);
    }
  }
  add_way(Slicing::kSummed, Slicing::kSummed);
  return slicings;
}

Slicings slice_kernel(const Program& program, const Step& step) {
  const std::vector<Input> inputs = program.inputs_of(step);
  const CheckedCall checked(*step.op, inputs, step.attrs);
  Slicings slicings = slicings_of(checked.call);

  // Each slice can add up its own terms of two sums.
  if (step.is(patterns::add) && program.shape(step.inputs[0]) == program.shape(step.inputs[1])) {
    slicings.ways.push_back({.inputs = {Slicing::kSummed, Slicing::kSummed}, .outputs = {Slicing::kSummed}});
  }
  return slicings;
}

/// Returns 0 if the way cuts nothing, and 1 if it cannot be used.
int64_t most_units_of(const Program& program, const Step& step, const Slicing& way) {
  int64_t units = 0;
  const auto note = [&](ValueId value, int axis) {
    if (is_cut(axis)) units = std::gcd(units, program.shape(value)[axis]);
    if (axis == Slicing::kSummed && !is_floating(program.dtype(value))) units = 1;
  };
  for (size_t i = 0; i < step.inputs.size(); ++i) note(step.inputs[i], way.inputs[i]);
  for (size_t i = 0; i < step.outputs.size(); ++i) note(step.outputs[i], way.outputs[i]);
  return units;
}

}  // namespace

int64_t runs_in_slice(const Shape& shape, int axis) { return sub_shape(shape, 0, axis).num_elements(); }

std::vector<StepSlicing> slicings_of(const Program& program, const Step& step) {
  const auto is_empty = [&](ValueId value) { return program.size(value) == 0; };
  if (step.has_effects || step.outputs.empty() || std::ranges::any_of(step.outputs, is_empty)) return {};
  if (step.loop_body != nullptr) return slicings_of_loop(step);
  if (step.kind != Step::Kind::alias && !step.is_plain_kernel()) return {};

  Slicings slicings = step.kind == Step::Kind::alias ? slice_alias(program, step) : slice_kernel(program, step);
  std::vector<StepSlicing> usable;
  for (Slicing& way : slicings.ways) {
    const int64_t units = most_units_of(program, step, way);
    if (units == 1) continue;
    usable.push_back({.way = std::move(way), .multiply_adds = slicings.multiply_adds, .most_units = units});
  }
  return usable;
}

std::optional<StepSlicing> leading_slicing(const Program& program, const Step& step,
                                           std::span<const StepSlicing> ways) {
  if (ways.empty() || !ways[0].is_heavy()) return std::nullopt;
  if (step.loop_body != nullptr) return ways[0];

  // This rules out the gradients of weights, whose results have no batch axis.
  const Slicing& way = ways[0].way;
  const auto is_cut_at_front = [&](ValueId value, int axis) {
    return is_cut(axis) && runs_in_slice(program.shape(value), axis) == 1;
  };
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    if (is_cut(way.inputs[i]) && !is_cut_at_front(step.inputs[i], way.inputs[i])) return std::nullopt;
  }
  if (!is_cut_at_front(step.outputs[0], way.outputs[0])) return std::nullopt;
  return ways[0];
}

}  // namespace tapeflow
