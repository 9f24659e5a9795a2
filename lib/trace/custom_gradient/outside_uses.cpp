#include "lib/trace/custom_gradient/outside_uses.hpp"

#include <unordered_map>
#include <unordered_set>

#include "lib/dispatch/context.hpp"
#include "lib/dispatch/lineage.hpp"
#include "lib/graph/first_generation/ref_variable.hpp"
#include "lib/trace/control/gradient_paths.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow {
namespace {

bool is_from_other_thread(const Tensor& tensor) {
  const Lineage* lineage = lineage_of(tensor);
  return lineage != nullptr && lineage->thread != std::this_thread::get_id();
}

/// Notes which tensors each op's outputs depend on. It keeps alive only the tensors from outside, and knows the others
/// by their ids.
class DependencyRecorder final : public Recorder {
 public:
  DependencyRecorder(const Tensors& arguments, WorkOfOtherThreads other_threads) : other_threads_(other_threads) {
    for (const Tensor& argument : arguments) parents_.try_emplace(impl(argument).id);
  }

  bool tracks(const Tensor& /*tensor*/) const override { return true; }

  void record(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs, std::span<const Tensor> outputs) override {
    if (const Control* control = control_of(attrs)) note_results_of(*control, inputs, outputs);

    std::vector<uint64_t> parents;
    if (!op.has(Trait::no_derivative)) {
      for (const Input& input : inputs) note_use(*input, parents);
    }
    for (const Tensor& output : outputs) parents_.try_emplace(impl(output).id, parents);
  }

  Tensors outside_behind(const Tensors& results) {
    std::vector<uint64_t> pending;
    for (const Tensor& result : results) note_use(result, pending);

    std::unordered_set<uint64_t> seen;
    Tensors found;
    while (!pending.empty()) {
      const uint64_t id = pending.back();
      pending.pop_back();
      if (!seen.insert(id).second) continue;
      if (outside_.contains(id)) found.push_back(outside_[id]);
      pending.insert(pending.end(), parents_[id].begin(), parents_[id].end());
    }
    return found;
  }

 private:
  /// A result of a loop or a branch may depend on only some of the inputs. What it saves is taken to depend on all.
  void note_results_of(const Control& control, ListOf<Input> inputs, std::span<const Tensor> outputs) {
    GradientPaths paths;
    const auto num_results = static_cast<int>(outputs.size() - control.num_saved());
    for (int output = 0; output < num_results; ++output) {
      std::vector<uint64_t> parents;
      for (const int input : paths.inputs_behind(control, output)) note_use(*inputs[input], parents);
      parents_.try_emplace(impl(outputs[output]).id, std::move(parents));
    }
  }

  /// Makes another thread's result count as the function's own, if all its roots are the function's own tensors.
  void adopt_if_own(const Tensor& foreign) {
    const auto& roots = lineage_of(foreign)->roots;
    if (roots == nullptr || roots->forgotten_until != 0) return;
    std::vector<uint64_t> parents;
    for (const Lineage::Root& root : roots->by_id) {
      if (!parents_.contains(root.id)) return;
      parents.push_back(root.id);
    }
    parents_.try_emplace(impl(foreign).id, std::move(parents));
  }

  /// Adds a differentiable tensor's id to `ids`, and keeps the tensor if it comes from outside.
  void note_use(const Tensor& tensor, std::vector<uint64_t>& ids) {
    const TensorImpl& head = impl(tensor);
    if (!is_differentiable(tensor.dtype())) return;
    ids.push_back(head.id);

    const bool is_foreign = is_from_other_thread(tensor);
    if (is_foreign && other_threads_ == WorkOfOtherThreads::own) adopt_if_own(tensor);
    const bool is_own_constant = head.id > first_own_id_ && head.role == Role::value && !is_foreign;
    if (!parents_.contains(head.id) && !is_own_constant) outside_.try_emplace(head.id, tensor);
  }

  WorkOfOtherThreads other_threads_;
  uint64_t first_own_id_ = tensor_id_boundary();
  // For each argument and each op's output: the ids of the tensors to which its gradient passes.
  std::unordered_map<uint64_t, std::vector<uint64_t>> parents_;
  std::unordered_map<uint64_t, Tensor> outside_;
};

}  // namespace

ObservedRun observe_run(const TensorFunction& body, const Tensors& arguments, WorkOfOtherThreads other_threads) {
  Tensors copies;
  for (const Tensor& argument : arguments) copies.push_back(identity(argument));
  const auto recorder = std::make_shared<DependencyRecorder>(copies, other_threads);
  const RecorderScope recording(*recorder);
  const Tensors results = read_references(body(copies));
  return {.results = results, .outside = recorder->outside_behind(results)};
}

}  // namespace tapeflow
