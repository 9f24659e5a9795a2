// Rebuilding a program's steps in order, which is how most passes work.
#pragma once

#include <numeric>
#include <utility>
#include <vector>

#include "lib/plan/program.hpp"

namespace tapeflow {

class Rewriter {
 public:
  explicit Rewriter(Program& program) : program_(program), replacements_(program.values.size()) {
    std::iota(replacements_.begin(), replacements_.end(), 0);
  }

  /// Calls `rewrite` with each step, whose inputs are already replaced. It emits what is to stand in its place.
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

  void emit(Step step) {
    producers_.resize(program_.values.size(), -1);
    for (const ValueId output : step.outputs) producers_[output] = static_cast<int>(program_.steps.size());
    program_.steps.push_back(std::move(step));
  }

  /// Makes later steps use `with` for `value`.
  void replace(ValueId value, ValueId with) { replacements_[value] = with; }

  /// The emitted step that gives a value, or null. It is valid until the next is emitted.
  const Step* producer(ValueId value) const {
    return value < std::ssize(producers_) && producers_[value] >= 0 ? &program_.steps[producers_[value]] : nullptr;
  }

 private:
  Program& program_;
  std::vector<ValueId> replacements_;
  std::vector<int> producers_;
};

}  // namespace tapeflow
