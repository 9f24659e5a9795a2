// Copies the members of a region into a program of their own. Values of the whole program are called "outer" here, and
// those of the copy "inner".
#include <map>
#include <utility>

#include "lib/plan/slices/region.hpp"
#include "lib/plan/slices/schedule.hpp"
#include "lib/plan/slices/sliced_kernel.hpp"

namespace tapeflow {
namespace {

class RegionBuilder {
 public:
  RegionBuilder(const Program& outer, int64_t units)
      : outer_(outer), region_{.body = {.program = {.is_slice = true, .backend = outer.backend}}, .units = units} {}

  void add(const RegionMember& member) {
    Step step = *member.step;
    const Slicing& way = member.slicing.way;
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      ++uses_by_members_[step.inputs[i]];
      step.inputs[i] = inner_input(step.inputs[i], way.inputs[i]);
    }
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      const ValueId outer = step.outputs[i];
      step.outputs[i] = add_value(outer, way.outputs[i]);
      inner_values_[{outer, way.outputs[i]}] = step.outputs[i];
      outputs_of_members_.emplace_back(outer, step.outputs[i]);
    }
    inner().steps.push_back(std::move(step));
    region_.body.steps.push_back(member.slicing);
  }

  /// Returns the region, and sets the inputs and outputs of the step that stands for it.
  Region finish(const std::vector<int>& use_counts, Step& step) && {
    step.inputs = outer_inputs_;
    for (const auto& [outer, inner_value] : outputs_of_members_) {
      if (use_counts[outer] == uses_by_members_[outer]) continue;
      step.outputs.push_back(outer);
      inner().results.push_back(inner_value);
    }
    region_.first_unit = inner().add_value(int64, {});
    region_.body.axes.push_back(Slicing::kWhole);
    inner().arguments.push_back(region_.first_unit);
    return std::move(region_);
  }

 private:
  Program& inner() { return region_.body.program; }

  ValueId add_value(ValueId outer, int axis) {
    region_.body.axes.push_back(axis);
    return inner().add_value(outer_.dtype(outer), outer_.shape(outer));
  }

  /// A value from outside may be read in several ways, as the x of matmul(x, x) is. Each is an argument of its own.
  ValueId inner_input(ValueId outer, int axis) {
    if (axis == Slicing::kOutputShape) axis = Slicing::kWhole;
    const auto [entry, is_new] = inner_values_.try_emplace({outer, axis});
    if (!is_new) return entry->second;

    if (axis == Slicing::kWhole && outer_.is_constant(outer)) {
      region_.body.axes.push_back(axis);
      entry->second = inner().add_constant(outer_.values[outer]);
    } else {
      entry->second = add_value(outer, axis);
      inner().arguments.push_back(entry->second);
      outer_inputs_.push_back(outer);
    }
    return entry->second;
  }

  const Program& outer_;
  Region region_;
  std::map<std::pair<ValueId, int>, ValueId> inner_values_;      // By outer value and axis.
  std::vector<std::pair<ValueId, ValueId>> outputs_of_members_;  // Outer and inner.
  std::map<ValueId, int> uses_by_members_;
  std::vector<ValueId> outer_inputs_;
};

}  // namespace

std::optional<Step> region_step(const Program& program, std::span<const RegionMember> members, int64_t units,
                                const std::vector<int>& use_counts) {
  RegionBuilder builder(program, units);
  for (const RegionMember& member : members) builder.add(member);

  const Step& first = *members.front().step;
  // The members keep their own origins. One for the whole region would be added to the error of any other member.
  Step step{
      .op = first.op, .provenance = {.backward = first.provenance.backward}, .label = "Slices", .runs_own_steps = true};
  Region region = std::move(builder).finish(use_counts, step);
  const bool is_in_loop = !program.invariant_arguments.empty();
  if (!is_worth_slicing(region, is_in_loop)) return std::nullopt;

  step.fused_kernel = std::make_shared<Kernel>(sliced_kernel(std::move(region)));
  return step;
}

}  // namespace tapeflow
