#include "lib/trace/outside_uses.hpp"

#include <unordered_map>
#include <unordered_set>

#include "lib/dispatch/context.hpp"
#include "lib/dispatch/lineage.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow {
namespace {

bool is_from_other_thread(const Tensor& tensor) {
  const Lineage* lineage = lineage_of(tensor);
  return lineage != nullptr && lineage->thread != std::this_thread::get_id();
}

/// Notes which tensors each op's outputs depend on. It holds only those from outside, and knows the others by id.
class Dependence final : public Recorder {
 public:
  Dependence(const Tensors& arguments, WorkOfOtherThreads other_threads) : other_threads_(other_threads) {
    for (const Tensor& argument : arguments) parents_.try_emplace(impl(argument).id);
  }

  bool tracks(const Tensor& /*tensor*/) const override { return true; }

  void record(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> /*attrs*/, std::span<const Tensor> outputs) override {
    std::vector<uint64_t> parents;
    if (!op.has(Trait::no_derivative)) {
      for (const Input& input : inputs) note(*input, parents);
    }
    for (const Tensor& output : outputs) parents_.try_emplace(impl(output).id, parents);
  }

  Tensors outside_behind(const Tensors& results) {
    std::vector<uint64_t> pending;
    for (const Tensor& result : results) note(result, pending);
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

  void note(const Tensor& tensor, std::vector<uint64_t>& ids) {
    if (!is_differentiable(tensor.dtype())) return;
    ids.push_back(impl(tensor).id);
    if (other_threads_ == WorkOfOtherThreads::own && is_from_other_thread(tensor)) adopt_if_own(tensor);
    const bool is_own_constant =
        ids.back() > first_own_id_ && impl(tensor).role == Role::value && !is_from_other_thread(tensor);
    if (!parents_.contains(ids.back()) && !is_own_constant) outside_.try_emplace(ids.back(), tensor);
  }

  WorkOfOtherThreads other_threads_;
  uint64_t first_own_id_ = tensor_id_boundary();
  std::unordered_map<uint64_t, std::vector<uint64_t>> parents_;
  std::unordered_map<uint64_t, Tensor> outside_;
};

}  // namespace

ObservedCall observe_call(const TensorFunction& body, const Tensors& arguments, WorkOfOtherThreads other_threads) {
  Tensors copies;
  for (const Tensor& argument : arguments) copies.push_back(identity(argument));
  const auto dependence = std::make_shared<Dependence>(copies, other_threads);
  const RecorderScope recording(*dependence);
  const Tensors results = as_values(body(copies));
  return {results, dependence->outside_behind(results)};
}

}  // namespace tapeflow
