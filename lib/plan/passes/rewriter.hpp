// Rebuilding a program's list of steps from first to last, which is how most passes work.
#pragma once

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "lib/plan/program.hpp"

namespace tapeflow {

/// Whether any step has that op. A Rewriter moves every step, so a pass that seldom applies checks this first.
inline bool has_step(const Program& program, const OpDef& op) {
  return std::ranges::any_of(program.steps, [&](const Step& step) { return step.op == &op; });
}

class Rewriter {
 public:
  explicit Rewriter(Program& program)
      : program_(program), replacements_(program.values.size()), producers_(program.values.size(), kNoStep) {
    std::iota(replacements_.begin(), replacements_.end(), 0);
  }

  /// Calls `rewrite(step)` for each step in order, with earlier calls of `replace` applied to the step's inputs.
  /// `rewrite` must emit the step, or emit other steps that give its outputs, or replace its outputs.
  template <class Rewrite>
  void run(const Rewrite& rewrite) {
    std::vector<Step> old_steps = std::exchange(program_.steps, {});
    program_.steps.reserve(old_steps.size());
    for (Step& step : old_steps) {
      for (ValueId& input : step.inputs) input = replacements_[input];
      rewrite(step);
    }
    for (ValueId& result : program_.results) result = replacements_[result];
  }

  /// Appends a step to the new list.
  void emit(Step&& step) {
    if (producers_.size() < program_.values.size()) producers_.resize(program_.values.size(), kNoStep);
    for (const ValueId output : step.outputs) producers_[output] = static_cast<int>(program_.steps.size());
    program_.steps.push_back(std::move(step));
  }

  /// Makes later steps and the results use `with` in place of `value`.
  void replace(ValueId value, ValueId with) { replacements_[value] = with; }

  /// The position of the emitted step that gives a value, or kNoStep.
  int producer_position(ValueId value) const { return value < std::ssize(producers_) ? producers_[value] : kNoStep; }

  /// The emitted step that gives a value, or null. The pointer is valid until the next `emit`.
  const Step* producer(ValueId value) const {
    const int position = producer_position(value);
    return position == kNoStep ? nullptr : &program_.steps[position];
  }

  /// The position of the emitted step that computes a value, looking through reshapes. It is kNoStep if the value, or
  /// any of those reshapes, has a second use.
  int sole_producer(ValueId value, const std::vector<int>& use_counts) const {
    while (use_counts[value] == 1) {
      const Step* step = producer(value);
      if (step == nullptr || step->kind != Step::Kind::alias) return producer_position(value);
      value = step->inputs[0];
    }
    return kNoStep;
  }

 private:
  Program& program_;
  std::vector<ValueId> replacements_;  // For each value that the program had at the start.
  std::vector<int> producers_;
};

}  // namespace tapeflow
