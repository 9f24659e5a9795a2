#include "lib/plan/scalar/runs.hpp"

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "lib/plan/scalar/program_writer.hpp"

namespace tapeflow {
namespace {

using scalars::Array;
using scalars::Builder;
using scalars::Scalar;

// The longest run. Steps that are postponed until after a run keep their inputs alive, so it must be bounded.
constexpr size_t kMostSteps = 4096;
// `split_long_blocks` cannot split a loop over lanes, and a longer one would compile slowly.
constexpr int64_t kMostComputationsInLane = 2500;

// A step whose tensors are no larger than this may be moved ahead of the steps that were postponed.
constexpr int64_t kMostElementsToOvertake = 64;

constexpr size_t kMostNamesInLabel = 8;

/// Each result of `steps` has an array of its own.
void write_in_lanes(Builder& builder, const Program& steps, int64_t lanes, Arrays inputs, Arrays outputs, Scalar begin,
                    Scalar end) {
  builder.lanes(lanes, begin, end, [&] {
    write_program(builder, steps, inputs, outputs);
    return std::vector<Array*>(outputs.begin(), outputs.end());
  });
}

InlineCode code_of(const std::shared_ptr<const Program>& steps, int64_t lanes, int64_t cost) {
  if (lanes == 0) {
    return {.write = [steps](Builder& builder, Arrays inputs, Arrays outputs) {
      write_program(builder, *steps, inputs, outputs);
    }};
  }
  const auto write_part = [steps, lanes](Builder& builder, Arrays inputs, Arrays outputs, Scalar begin, Scalar end) {
    write_in_lanes(builder, *steps, lanes, inputs, outputs, begin, end);
  };
  const auto write = [write_part, lanes](Builder& builder, Arrays inputs, Arrays outputs) {
    write_part(builder, inputs, outputs, builder.constant(int64_t{0}), builder.constant(lanes));
  };
  return {.write = write, .write_part = write_part, .work = {.items = lanes, .cost = cost}};
}

/// Goes through the steps in order. From a run's first member on, each other step either goes before the run or waits
/// until after it. If the run is not worthwhile, they all stay where they were.
class RunFinder {
 public:
  RunFinder(Program& program, const RunRules& rules)
      : program_(program),
        rules_(rules),
        use_counts_(ValueUses(program).count),
        steps_(std::exchange(program.steps, {})) {}

  void run() {
    program_.steps.reserve(steps_.size());
    for (Step& step : steps_) place(step);
    finish_run();
  }

 private:
  enum class Place { before, inside, after };

  void place(Step& step) {
    std::optional<StepTrial> trial = step.kind == Step::Kind::alias ? std::nullopt : rules_.try_step(step);
    if (window_.size() >= kMostSteps || step.changes_state() || (trial && !can_join(step, *trial))) finish_run();

    if (trial) {
      add_member(step, std::move(*trial));
    } else if (members_.empty()) {
      program_.steps.push_back(std::move(step));
    } else if (step.kind == Step::Kind::alias && strides_.contains(step.inputs[0]) && !reads_any(step, late_values_)) {
      // An alias inside the run is repeated after it, in case a step outside reads the alias.
      strides_[step.outputs[0]] = strides_.at(step.inputs[0]);
      window_.emplace_back(&step, Place::inside);
    } else if (must_wait(step)) {
      late_values_.insert(step.outputs.begin(), step.outputs.end());
      if (!is_light(step)) heavy_step_waits_ = true;
      window_.emplace_back(&step, Place::after);
    } else {
      window_.emplace_back(&step, Place::before);
    }
  }

  static bool reads_any(const Step& step, const auto& values) {
    return std::ranges::any_of(step.inputs, [&](ValueId input) { return values.contains(input); });
  }

  bool is_light(const Step& step) const {
    const auto is_small = [&](ValueId value) {
      return program_.size(value) >= 0 && program_.size(value) <= kMostElementsToOvertake;
    };
    return step.kind == Step::Kind::alias ||
           (std::ranges::all_of(step.inputs, is_small) && std::ranges::all_of(step.outputs, is_small));
  }

  // Steps on large tensors keep their order, since cache locality and peak memory depend on it.
  bool must_wait(const Step& step) const {
    return reads_any(step, strides_) || reads_any(step, late_values_) || (heavy_step_waits_ && !is_light(step));
  }

  bool can_join(const Step& step, const StepTrial& trial) const {
    if (members_.empty()) return true;
    if (trial.lanes != members_[0].trial.lanes || reads_any(step, late_values_)) return false;
    if (trial.lanes == 0) return true;
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      const auto produced = strides_.find(step.inputs[i]);
      if (produced != strides_.end() && produced->second != trial.input_strides[i]) return false;
    }
    return computations_ + trial.computations <= kMostComputationsInLane;
  }

  void add_member(Step& step, StepTrial trial) {
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      strides_[step.outputs[i]] = trial.lanes == 0 ? 0 : trial.output_strides[i];
    }
    computations_ += trial.computations;
    members_.push_back({.step = &step, .trial = std::move(trial)});
    window_.emplace_back(&step, Place::inside);
  }

  void finish_run() {
    if (members_.empty()) return;
    Step joined = joined_step();
    if (rules_.is_worthwhile(members_, joined)) {
      joined.inline_code = std::make_shared<InlineCode>(code_for(joined));
      emit_if([](const Step&, Place place) { return place == Place::before; });
      program_.steps.push_back(std::move(joined));
      emit_if([](const Step& step, Place place) {
        return place == Place::after || (place == Place::inside && step.kind == Step::Kind::alias);
      });
    } else {
      emit_if([](const Step&, Place) { return true; });
    }
    window_.clear();
    members_.clear();
    strides_.clear();
    late_values_.clear();
    computations_ = 0;
    heavy_step_waits_ = false;
  }

  void emit_if(bool (*is_wanted)(const Step&, Place)) {
    for (const auto& [step, place] : window_) {
      if (is_wanted(*step, place)) program_.steps.push_back(std::move(*step));
    }
  }

  /// The step for the run, as yet without its code.
  Step joined_step() const {
    Step joined{.op = members_.back().step->op, .provenance = members_.back().step->provenance};
    joined.label = label();
    std::map<ValueId, int> reads_inside;
    for (const auto& [step, place] : window_) {
      if (place != Place::inside) continue;
      for (const ValueId input : step->inputs) {
        const bool is_first_read = ++reads_inside[input] == 1;
        if (is_first_read && !strides_.contains(input) && !program_.is_constant(input)) joined.inputs.push_back(input);
      }
    }

    // A value is needed outside if a step there reads it, or reads an alias of it.
    std::set<ValueId> needed;
    for (auto entry = window_.rbegin(); entry != window_.rend(); ++entry) {
      const auto& [step, place] = *entry;
      if (place != Place::inside) continue;
      for (const ValueId output : step->outputs) {
        if (use_counts_[output] == reads_inside[output] && !needed.contains(output)) continue;
        if (step->kind == Step::Kind::alias) {
          needed.insert(step->inputs.begin(), step->inputs.end());
        } else {
          joined.outputs.push_back(output);
        }
      }
    }
    return joined;
  }

  std::string label() const {
    const size_t num_named = std::min(members_.size(), kMostNamesInLabel);
    std::string text;
    for (const RunMember& member : std::span(members_).first(num_named)) {
      if (!text.empty()) text += '+';
      text += member.step->name();
    }
    if (num_named < members_.size()) text += "+...";
    return text;
  }

  InlineCode code_for(const Step& joined) const {
    std::vector<const Step*> inside;
    for (const auto& [step, place] : window_) {
      if (place == Place::inside) inside.push_back(step);
    }
    int64_t cost = 0;
    for (const auto& [step, trial] : members_) {
      const int cost_of_each = is_elementwise(*step->op) ? behaviour(*step->op).loops().cost : 1;
      cost += std::max<int64_t>(trial.computations, 1) * cost_of_each;
    }
    const auto steps = std::make_shared<const Program>(program_.excerpt(inside, joined.inputs, joined.outputs));
    return code_of(steps, members_[0].trial.lanes, cost);
  }

  Program& program_;
  const RunRules& rules_;
  std::vector<int> use_counts_;
  std::vector<Step> steps_;

  // The open run.
  std::vector<std::pair<Step*, Place>> window_;
  std::vector<RunMember> members_;
  std::map<ValueId, int64_t> strides_;  // The lane stride of each value that the run computes.
  std::set<ValueId> late_values_;       // The outputs of the steps that wait.
  int64_t computations_ = 0;
  bool heavy_step_waits_ = false;
};

}  // namespace

void join_runs(Program& program, const RunRules& rules) { RunFinder(program, rules).run(); }

}  // namespace tapeflow
