#include "lib/graph/replay.hpp"

#include <algorithm>
#include <optional>
#include <queue>
#include <set>

#include "lib/dispatch/context.hpp"
#include "lib/dispatch/value_check.hpp"
#include "lib/graph/control_function.hpp"
#include "lib/graph/first_generation/placement.hpp"
#include "lib/graph/scopes.hpp"
#include "lib/ops/array/constant.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/support/op.hpp"

namespace tapeflow {
namespace {

Tensor read_if_variable(const Tensor& tensor) {
  return impl(tensor).role == Role::variable ? execute(kReadVariable, {tensor}) : tensor;
}

/// Replays nodes into another graph, and gives each copy the control inputs and the placement of its original.
class NodeCopier {
 public:
  explicit NodeCopier(GraphImpl& target) : target_(target) {}

  Tensors copy(const NodeReplay& replay, const NodeRunner& run_node) {
    const Node& node = replay.node;
    const SettingsScope scope(target_);
    target_.settings.placement = placement_of_copy(node.placement, target_.settings.placement, copies_);
    add_control_inputs(node, target_.settings.control_inputs);

    const int size_before = target_.size();
    Tensors outputs = run_node(replay);
    if (target_.size() == size_before) return outputs;  // A source gets a node only when another node captures it.

    const int index_of_copy = target_.size() - 1;
    copies_[replay.index] = index_of_copy;
    if (node.has_effects) last_effect_ = index_of_copy;
    return outputs;
  }

 private:
  void add_control_inputs(const Node& node, std::vector<int>& control_inputs) const {
    for (const int original : node.control_inputs) {
      if (const auto found = copies_.find(original); found != copies_.end()) control_inputs.push_back(found->second);
    }

    // A trace runs all its effects, in order. A Graph runs only what is needed, so each effect waits for the last one.
    if (!node.has_effects || !target_.is_user_graph() || !last_effect_) return;
    const bool is_listed = std::ranges::find(control_inputs, *last_effect_) != control_inputs.end();
    if (!is_listed) control_inputs.push_back(*last_effect_);
  }

  GraphImpl& target_;
  std::unordered_map<int, int> copies_;  // The index of each node's copy.
  std::optional<int> last_effect_;
};

/// Whether `check_numerics()` put a node after this one. Nothing depends on that node, but it must run too.
bool is_checked(const GraphImpl& graph, int index) {
  if (index + 1 == graph.size()) return false;
  const Node& next = graph.node(index + 1);
  return next.op == &kCheckResults && !next.inputs.empty() && next.inputs.back().node == index;
}

/// The values of the outputs during one replay. Each is freed at its last use.
class LiveValues {
 public:
  LiveValues(const GraphImpl& graph, const GraphCut& cut, const std::vector<int>& nodes)
      : uses_(graph, cut, nodes), values_(uses_.size()) {}

  const OutputUses& uses() const { return uses_; }

  void feed(Endpoint at, const Tensor& value) { values_[uses_.index(at)] = value; }

  /// Keeps a computed value, unless nothing uses it or another value was fed in its place.
  void store(Endpoint at, Tensor&& value) {
    Tensor& stored = values_[uses_.index(at)];
    if (uses_.is_used(at) && !stored.defined()) stored = std::move(value);
  }

  Tensor take(Endpoint at) {
    Tensor& stored = values_[uses_.index(at)];
    const bool is_last_use = uses_.use(at);
    if (is_last_use) return std::move(stored);
    return stored;
  }

 private:
  OutputUses uses_;
  Tensors values_;
};

}  // namespace

std::vector<int> needed_nodes(const GraphImpl& graph, const GraphCut& cut) {
  // A node comes after all that it needs. So if the highest index is always taken next, the duplicates of a node come
  // out one after the other, and no set of visited nodes is needed.
  std::priority_queue<int> pending;
  const std::set<Endpoint> fed(cut.feeds.begin(), cut.feeds.end());
  const auto need_value = [&](Endpoint at) {
    if (!fed.contains(at)) pending.push(at.node);
  };
  const auto need_node = [&](int index) {
    const bool is_fed_placeholder = graph.node(index).op == &kPlaceholder && fed.contains({index, 0});
    if (!is_fed_placeholder) pending.push(index);
  };
  for (const Endpoint at : cut.fetches) need_value(at);
  for (const int index : cut.targets) need_node(index);

  std::vector<int> nodes;  // In descending order until it is reversed below.
  const auto was_just_added = [&](int index) { return !nodes.empty() && nodes.back() == index; };
  const auto add = [&](int index) {
    const Node& node = graph.node(index);
    for (const Endpoint at : node.inputs) need_value(at);
    for (const int control_input : node.control_inputs) need_node(control_input);
    nodes.push_back(index);
  };
  while (!pending.empty()) {
    const int index = pending.top();
    pending.pop();
    if (was_just_added(index)) continue;
    if (is_checked(graph, index) && !was_just_added(index + 1)) add(index + 1);
    add(index);
  }
  std::reverse(nodes.begin(), nodes.end());
  return nodes;
}

OutputUses::OutputUses(const GraphImpl& graph, const GraphCut& cut, const std::vector<int>& nodes) {
  int count = 0;
  const auto number_outputs = [&](int node) {
    const bool is_new = first_output_.emplace(node, count).second;
    if (is_new) count += static_cast<int>(graph.node(node).outputs.size());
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

std::vector<bool> NodeReplay::used_outputs() const {
  std::vector<bool> used;
  for (int output = 0; output < std::ssize(node.outputs); ++output) used.push_back(uses.is_used({index, output}));
  return used;
}

Tensors NodeReplay::run_op() const {
  // A captured tensor is used as it is, with its own id, so that a tape which watches it sees its uses.
  if (node.is_source()) return {node.outputs[0].known};
  const ControlFunction* control = control_function_of(node.attrs);
  Tensors outputs = control != nullptr ? control->apply(inputs, used_outputs(), node.name)
                                       : execute_all(*node.op, inputs_of(inputs), node.attrs, node.name);

  // The shape rule of a copy in another graph may infer less than the traced code told the original with `narrow`. So
  // the known extents are carried over.
  for (size_t i = 0; i < outputs.size(); ++i) {
    const bool has_unknown_extent = outputs[i].defined() && impl(outputs[i]).size < 0;
    if (has_unknown_extent) outputs[i] = graph_of(outputs[i]).narrow(outputs[i], node.outputs[i].spec.shape);
  }
  return outputs;
}

Tensors replay(const GraphImpl& graph, const GraphCut& cut, std::span<const Tensor> fed, const NodeRunner& run_node) {
  const std::vector<int> nodes = needed_nodes(graph, cut);
  LiveValues values(graph, cut, nodes);
  for (size_t i = 0; i < fed.size(); ++i) values.feed(cut.feeds[i], fed[i]);

  std::optional<NodeCopier> copier;
  if (current_graph() != nullptr) copier.emplace(*current_graph());
  if (current_graph() != nullptr && graph.is_compiled()) current_graph()->request_compilation();
  Tensors inputs;
  for (const int index : nodes) {
    const Node& node = graph.node(index);
    const OriginScope in_node = OriginScope::in_node(node.origin.get());
    std::optional<HiddenScope> hidden;
    if (node.hidden) hidden.emplace();
    std::optional<BackwardScope> backward;
    if (node.backward) backward.emplace();

    inputs.clear();
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const Endpoint at = node.inputs[i];
      const bool must_read = graph.output(at).role != Role::value && node.reads_value_at(i);
      inputs.push_back(must_read ? read_if_variable(values.take(at)) : values.take(at));
    }
    const NodeReplay replayed{.index = index, .node = node, .inputs = inputs, .uses = values.uses()};
    Tensors outputs = copier ? copier->copy(replayed, run_node) : run_node(replayed);
    for (int i = 0; i < std::ssize(outputs); ++i) values.store({index, i}, std::move(outputs[i]));
  }

  Tensors results;
  for (const Endpoint at : cut.fetches) {
    const Tensor result = read_if_variable(values.take(at));
    // Tapes tell tensors apart by id, so a constant that was made inside the graph gets a new id in each run.
    const bool is_own_constant = graph.node(at.node).op == &kConst && !graph.find(result);
    results.push_back(is_own_constant ? view_tensor(result, result.shape()) : result);
  }
  return results;
}

}  // namespace tapeflow
