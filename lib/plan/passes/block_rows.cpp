// Finds the regions of a program in which the examples of a batch do not depend on each other, and replaces each by one
// step that runs it a slice of the batch at a time (lib/plan/slices/).
//
// A region often spans a whole forward and backward pass. Its values then stay in one core's cache, and the threads
// synchronise once for the region instead of once for each step.
#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "lib/ops/state/random_state.hpp"
#include "lib/plan/passes/passes.hpp"
#include "lib/plan/slices/region.hpp"

namespace tapeflow {
namespace {

// Moving a step before or after a region extends the lifetimes of its values. A region ends once those values take more
// than kMostHeldBytes, and also several times as much as the region's largest value.
constexpr size_t kMostHeldBytes = 32 << 20;
constexpr size_t kMostHeldPerLargestValue = 4;

// Inside a region, each thread has its own copy of a sum over the batch, such as a weight's gradient. A sum larger than
// this is computed after the region instead, unless the inputs that it would need there are larger still.
constexpr size_t kMostBytesOfSmallSum = 100 << 10;

// A step that does not depend on the open region may have another batch size. It joins only if the two sizes can still
// be divided into this many equal units (see sliced_program.hpp).
constexpr int64_t kEnoughUnits = 16;

/// Goes through the steps in order. A heavy step (a product, a convolution or the like) opens a region. A step that
/// depends on the region joins it if it can be sliced along the same axes as its inputs are. Any other step is
/// postponed until after the region if it depends on it, and otherwise is moved before it.
class RegionFinder {
 public:
  explicit RegionFinder(Program& program) : program_(program), use_counts_(ValueUses(program).count) {}

  void run() {
    std::vector<Step> old_steps = std::exchange(program_.steps, {});
    for (Step& step : old_steps) {
      place(step);
      const bool holds_too_much = held_bytes_ > std::max(kMostHeldBytes, kMostHeldPerLargestValue * largest_bytes_);
      if (members_.empty() || holds_too_much) finish_region();
    }
    finish_region();
  }

 private:
  static constexpr int kPostponed = -100;  // In place of an axis, for the output of a postponed step.

  void place(Step& step) {
    // Taking a random key changes state, but no step of a region can observe that. Without this exception, each dropout
    // would end the region.
    if (step.changes_state() && !hands_out_random_keys(*step.op)) finish_region();

    const std::vector<StepSlicing> ways = slicings_of(program_, step);
    if (depends_on_region(step)) {
      const auto way = std::ranges::find_if(ways, [&](const StepSlicing& slicing) { return fits(step, slicing); });
      if (way != ways.end() && !is_large_sum(step, *way)) return join(step, *way);
      const bool can_open_region = way == ways.end() && leading_slicing(program_, step, ways);
      if (!can_open_region && !step.changes_state()) return postpone(step);
      finish_region();
    }

    if (const std::optional<StepSlicing> leading = leading_slicing(program_, step, ways)) {
      if (std::gcd(units_, leading->most_units) < std::min(units_, kEnoughUnits)) finish_region();
      return join(step, *leading);
    }
    if (step.kind != Step::Kind::alias && !step.has_effects) hold(step.outputs);
    moved_before_.push_back(&step);
  }

  bool depends_on_region(const Step& step) const {
    return std::ranges::any_of(step.inputs, [&](ValueId input) { return axes_.contains(input); });
  }

  bool fits(const Step& step, const StepSlicing& slicing) const {
    // A value from outside can be cut along any axis, but copying the slices of a weight would cost too much.
    const bool may_copy_slices = !slicing.is_heavy() || slicing.loop_body != nullptr;
    const auto input_fits = [&](ValueId input, int axis) {
      if (axes_.contains(input)) return axes_.at(input) == axis;
      return may_copy_slices || !is_cut(axis) || runs_in_slice(program_.shape(input), axis) == 1;
    };
    return std::gcd(units_, slicing.most_units) > 1 && std::ranges::equal(step.inputs, slicing.way.inputs, input_fits);
  }

  bool is_large_sum(const Step& step, const StepSlicing& slicing) const {
    if (!slicing.is_heavy() || slicing.loop_body != nullptr || slicing.way.outputs[0] != Slicing::kSummed) return false;
    size_t input_bytes = 0;
    for (const ValueId input : step.inputs) input_bytes += program_.bytes(input);
    return program_.bytes(step.outputs[0]) > std::max(kMostBytesOfSmallSum, input_bytes / 2);
  }

  void join(Step& step, const StepSlicing& slicing) {
    units_ = std::gcd(units_, slicing.most_units);
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      axes_[step.outputs[i]] = slicing.way.outputs[i];
      largest_bytes_ = std::max(largest_bytes_, program_.bytes(step.outputs[i]));
    }
    members_.push_back({.step = &step, .slicing = slicing});
  }

  void postpone(Step& step) {
    std::vector<ValueId> from_region = step.inputs;
    std::erase_if(from_region, [&](ValueId input) { return !axes_.contains(input) || axes_.at(input) == kPostponed; });
    hold(from_region);
    for (const ValueId output : step.outputs) axes_[output] = kPostponed;
    postponed_.push_back(&step);
  }

  void hold(const std::vector<ValueId>& values) {
    for (const ValueId value : values) {
      if (program_.size(value) > 0) held_bytes_ += program_.bytes(value);  // An unknown size is negative.
    }
  }

  /// A region with a single product would start the threads about as often as its separate steps do.
  bool has_several_heavy_steps() const {
    const auto is_heavy = [](const RegionMember& member) { return member.slicing.is_heavy(); };
    const auto is_loop = [](const RegionMember& member) { return member.slicing.loop_body != nullptr; };
    return std::ranges::count_if(members_, is_heavy) > 1 || std::ranges::any_of(members_, is_loop);
  }

  std::vector<Step*> in_old_order() const {
    std::vector<Step*> steps = moved_before_;
    steps.insert(steps.end(), postponed_.begin(), postponed_.end());
    for (const RegionMember& member : members_) steps.push_back(member.step);
    std::ranges::sort(steps);
    return steps;
  }

  void emit(const std::vector<Step*>& steps) {
    for (Step* step : steps) program_.steps.push_back(std::move(*step));
  }

  void finish_region() {
    std::optional<Step> region;
    if (has_several_heavy_steps()) region = region_step(program_, members_, units_, use_counts_);
    if (region) {
      emit(moved_before_);
      program_.steps.push_back(std::move(*region));
      emit(postponed_);
    } else {
      emit(in_old_order());
    }

    moved_before_.clear();
    members_.clear();
    postponed_.clear();
    axes_.clear();
    units_ = 0;
    held_bytes_ = 0;
    largest_bytes_ = 0;
  }

  Program& program_;
  std::vector<int> use_counts_;

  // The open region, and the steps that go before and after it. All point into the old list of steps.
  std::vector<RegionMember> members_;
  std::vector<Step*> moved_before_;
  std::vector<Step*> postponed_;
  std::map<ValueId, int> axes_;  // For the outputs of members and of postponed steps.
  int64_t units_ = 0;
  size_t held_bytes_ = 0;
  size_t largest_bytes_ = 0;
};

}  // namespace

void block_rows(Program& program) {
  if (!program.is_slice) RegionFinder(program).run();
}

}  // namespace tapeflow
