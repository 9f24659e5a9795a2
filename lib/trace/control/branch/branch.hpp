// Branch, the op that runs one of two functions, as `cond` does. With only one function it is a plain call, which
// `recompute_grad` uses, and a traced function that is called under a tape.
#pragma once

#include <memory>
#include <vector>

#include "lib/trace/control/control.hpp"
#include "lib/trace/control/saved_values.hpp"

namespace tapeflow {

/// One function of a Branch, and how it is wired to the op.
struct Arm {
  FunctionPointer function;
  std::vector<int> inputs;             // The op's input for each feed.
  std::vector<int> outputs;            // The op's output for each fetch.
  std::map<Endpoint, int> saved = {};  // The fetch that gives each saved value.
};

struct TracedBackward;

/// How a Branch with one arm treats the rounding that may differ between two plans (rounding.hpp).
enum class Rounding : uint8_t {
  varies,        // As for any other op.
  is_pinned,     // It always computes all its outputs, by a plan of its own, so that every run gives the same bits.
  is_tolerated,  // It may vary, and the function gives the same results on any path, as far as its caller cares.
};

/// With two arms, the first input is the predicate, and the first arm runs if it is true. An output that the arm which
/// runs does not give is zeros, of any shape.
class Branch final : public Control {
 public:
  /// `specs` are those of the outputs that the arms give. Each arm is extended with the outputs that it saves.
  Branch(std::vector<Arm> arms, std::vector<TensorSpec> specs, Saving saving, Rounding rounding = Rounding::varies);

  /// The Branch that just calls a function, and has an input for each of its feeds.
  static std::shared_ptr<const Branch> calling(const FunctionPointer& function, Saving saving,
                                               Rounding rounding = Rounding::varies);

  /// A call that saves only a last output, a token. If that is used, or the op is differentiated, then
  /// `for_gradient` takes its place, which has the same inputs and outputs.
  static std::shared_ptr<const Branch> with_variant(const FunctionPointer& function,
                                                    std::shared_ptr<const Branch> for_gradient);

  bool has_variant() const { return for_gradient_ != nullptr; }
  /// This Branch, or the variant that takes its place.
  const Branch& variant_for(const Flags& used_outputs) const;
  const std::vector<Arm>& arms() const { return arms_; }
  bool has_predicate() const { return arms_.size() > 1; }
  Saving saving() const { return saving_; }
  Rounding rounding() const { return rounding_; }
  /// The outputs that a run computes in order to give the used ones.
  Flags computed_outputs(const Flags& used_outputs) const;
  /// The position of the arm that runs, if the inputs tell.
  std::optional<size_t> known_arm(const Tensor& predicate) const;

  const std::vector<TensorSpec>& output_specs() const override { return specs_; }
  size_t num_saved() const override { return specs_.size() - num_results_; }
  std::vector<FunctionPointer> functions() const override;
  uint64_t settings_hash() const override { return arms_.size(); }

  // These are in branch_run.cpp.
  Tensors run(const Tensors& inputs, const Flags& used_outputs) const override;
  Tensors run_op_by_op(const Tensors& inputs, const Flags& used_outputs) const override;

  // This is in branch_gradient.cpp.
  void differentiate(RuleCall& call) const override;

 private:
  Flags find_needed_inputs(const Flags& used_outputs) const override;
  PreparedControl prepare_for_shapes(const Tensors& inputs, const Flags& used_outputs,
                                     const BackendPointer& backend) const override;

  void add_saved_outputs(Arm& arm);
  const Arm& arm_that_runs(const Tensors& inputs) const;
  /// As `run`. `specs` are those of all outputs, and give the shapes of the zeros.
  Tensors run_as_plan(const Tensors& inputs, const Flags& used_outputs, const std::vector<TensorSpec>& specs) const;
  void differentiate_arm(RuleCall& call, size_t position) const;
  void differentiate_both_arms(RuleCall& call) const;

  std::vector<Arm> arms_;
  std::vector<TensorSpec> specs_;
  size_t num_results_;
  Saving saving_;
  Rounding rounding_;
  std::shared_ptr<const Branch> for_gradient_;
  mutable LruCache<GraphPlan> plans_;
  mutable LruCache<TracedBackward> backward_passes_;  // For eager tapes, which differentiate one Branch many times.
};

/// The arm of an op that has an input for each feed of the function, and an output for each fetch.
Arm whole_arm(const FunctionPointer& function);
/// The part of an arm's function that gives the used outputs of the op.
GraphCut used_part(const Arm& arm, const Flags& used_outputs);
/// The op's outputs that an arm gives, of those that are used.
std::vector<int> used_outputs_of(const Arm& arm, const Flags& used_outputs);
/// The values at `positions`, such as those of an arm's inputs among the op's.
template <class T>
std::vector<T> picked(const std::vector<T>& values, const std::vector<int>& positions) {
  std::vector<T> items;
  for (const int position : positions) items.push_back(values[position]);
  return items;
}

/// A traced branch with no arguments. Its last `num_own` results have no counterpart in the other branch.
struct Alternative {
  TraceResult traced;
  size_t num_own = 0;
};

/// Runs one of two traced branches. It gives the results that they share, then the first one's own results, and then
/// the second one's. Those of the branch that does not run are zeros, of any shape.
Tensors run_branch(const Tensor& predicate, const Alternative& if_true, const Alternative& if_false);

}  // namespace tapeflow
