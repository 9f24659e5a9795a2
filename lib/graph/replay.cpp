#include "lib/graph/replay.hpp"

#include <algorithm>
#include <optional>
#include <queue>
#include <set>

#include "lib/dispatch/context.hpp"
#include "lib/dispatch/value_check.hpp"
#include "lib/graph/scopes.hpp"
#include "lib/ops/array/constant.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/support/op.hpp"

namespace tapeflow {
namespace {

Tensor as_value(const Tensor& tensor) {
  return impl(tensor).role == Role::variable ? execute(kReadVariable, {tensor}) : tensor;
}

Tensors run_node(const Node& node, const Tensors& inputs) {
  // A captured tensor comes back as itself, so a tape that watches it sees its uses.
  if (node.is_source()) return {node.outputs[0].known};
  return execute_all(*node.op, inputs_of(inputs), node.attrs, node.name);
}

/// Gives the copies of nodes in another graph what the originals had besides their inputs: an order and a device.
class NodeCopier {
 public:
  explicit NodeCopier(GraphImpl& target) : target_(target) {}

  Tensors copy(int index, const Node& node, const Tensors& inputs) {
    const SettingsScope scope(target_);
    if (!node.device.empty()) target_.settings.device = node.device;
    if (copies_.contains(node.colocated_with)) target_.settings.colocated_with = copies_[node.colocated_with];
    std::vector<int>& waits = target_.settings.control_inputs;
    for (const int original : node.control_inputs) {
      if (const auto found = copies_.find(original); found != copies_.end()) waits.push_back(found->second);
    }
    // A trace keeps its effects in order by itself, and a Graph does not.
    const bool follows_effect = node.has_effects && target_.is_graph() && last_effect_ >= 0;
    if (follows_effect && std::count(waits.begin(), waits.end(), last_effect_) == 0) waits.push_back(last_effect_);
    const int size_before = target_.size();
    Tensors outputs = run_node(node, inputs);
    if (target_.size() == size_before) return outputs;  // A source is captured only where it is used.
    copies_[index] = target_.size() - 1;
    if (node.has_effects) last_effect_ = target_.size() - 1;
    return outputs;
  }

 private:
  GraphImpl& target_;
  std::unordered_map<int, int> copies_;
  int last_effect_ = -1;
};

/// Whether `check_numerics()` put a node after this one. Nothing depends on that node, but it must run too.
bool is_checked(const GraphImpl& graph, int index) {
  if (index + 1 == graph.size()) return false;
  const Node& next = graph.node(index + 1);
  return next.op == &kCheckResults && !next.inputs.empty() && next.inputs.back().node == index;
}

}  // namespace

std::vector<int> needed_nodes(const GraphImpl& graph, const GraphCut& cut) {
  const std::set<Endpoint> fed(cut.feeds.begin(), cut.feeds.end());
  std::priority_queue<int> pending;  // A node comes after all that it needs, so the last is never asked for again.
  const auto need_value = [&](Endpoint at) {
    if (!fed.contains(at)) pending.push(at.node);
  };
  const auto need_node = [&](int node) {
    if (graph.node(node).op != &kPlaceholder || !fed.contains({node, 0})) pending.push(node);
  };
  std::for_each(cut.fetches.begin(), cut.fetches.end(), need_value);
  std::for_each(cut.targets.begin(), cut.targets.end(), need_node);

  std::vector<int> nodes;
  const auto add = [&](int index) {
    if (!nodes.empty() && nodes.back() == index) return;
    const Node& node = graph.node(index);
    std::for_each(node.inputs.begin(), node.inputs.end(), need_value);
    std::for_each(node.control_inputs.begin(), node.control_inputs.end(), need_node);
    nodes.push_back(index);
  };
  while (!pending.empty()) {
    const int index = pending.top();
    pending.pop();
    if ((nodes.empty() || nodes.back() != index) && is_checked(graph, index)) add(index + 1);
    add(index);
  }
  std::reverse(nodes.begin(), nodes.end());
  return nodes;
}

OutputUses::OutputUses(const GraphImpl& graph, const GraphCut& cut, const std::vector<int>& nodes) {
  int count = 0;
  const auto number_outputs = [&](int node) {
    if (first_output_.emplace(node, count).second) count += static_cast<int>(graph.node(node).outputs.size());
  };
  first_output_.reserve(nodes.size() + cut.feeds.size());
  for (const Endpoint at : cut.feeds) number_outputs(at.node);
  for (const int node : nodes) number_outputs(node);
  uses_.resize(count);
  for (const Endpoint at : cut.fetches) ++uses_[index(at)];
  for (const int node : nodes) {
    for (const Endpoint at : graph.node(node).inputs) ++uses_[index(at)];
  }
}

Tensors replay(const GraphImpl& graph, const GraphCut& cut, std::span<const Tensor> fed) {
  const std::vector<int> nodes = needed_nodes(graph, cut);
  OutputUses uses(graph, cut, nodes);
  Tensors values(uses.size());
  for (size_t i = 0; i < fed.size(); ++i) values[uses.index(cut.feeds[i])] = fed[i];
  const auto take = [&](Endpoint at) {
    Tensor& value = values[uses.index(at)];
    return uses.use(at) ? std::move(value) : value;
  };

  std::optional<NodeCopier> copier;
  if (current_graph() != nullptr) copier.emplace(*current_graph());
  Tensors inputs;
  for (const int index : nodes) {
    const Node& node = graph.node(index);
    const OriginScope in_node = OriginScope::in_node(node.origin.get());
    std::optional<HiddenScope> hidden;
    if (node.hidden) hidden.emplace();
    std::optional<BackwardScope> backward;
    if (node.backward) backward.emplace();
    inputs.clear();
    for (const Endpoint at : node.inputs) {
      const bool read = graph.output(at).role != Role::value && node.reads_value_at(static_cast<int>(inputs.size()));
      inputs.push_back(read ? as_value(take(at)) : take(at));
    }
    Tensors outputs = copier ? copier->copy(index, node, inputs) : run_node(node, inputs);
    for (int i = 0; i < std::ssize(outputs); ++i) {
      Tensor& value = values[uses.index({index, i})];
      if (uses.is_used({index, i}) && !value.defined()) value = std::move(outputs[i]);
    }
  }

  Tensors results;
  for (const Endpoint at : cut.fetches) {
    const Tensor result = as_value(take(at));
    // Tapes go by id, so each run must give its own handle to a constant that the graph made.
    const bool is_own_constant = graph.node(at.node).op == &kConst && !graph.find(result);
    results.push_back(is_own_constant ? view_tensor(result, result.shape()) : result);
  }
  return results;
}

}  // namespace tapeflow
