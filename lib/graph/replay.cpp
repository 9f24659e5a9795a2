#include "lib/graph/replay.hpp"

#include <algorithm>
#include <optional>
#include <set>

#include "lib/dispatch/context.hpp"
#include "lib/ops/op.hpp"
#include "lib/ops/variable_state.hpp"

namespace tapeflow {
namespace {

Tensor as_value(const Tensor& tensor) {
  return impl(tensor).role == Role::variable ? execute(kReadVariable, {tensor}) : tensor;
}

std::string_view last_part(std::string_view name) { return name.substr(name.rfind('/') + 1); }

}  // namespace

std::vector<int> needed_nodes(const GraphImpl& graph, const GraphCut& cut) {
  const std::set<Endpoint> fed(cut.feeds.begin(), cut.feeds.end());
  std::vector<char> needed(graph.size());
  const auto need_value = [&](Endpoint at) {
    if (!fed.contains(at)) needed[at.node] = 1;
  };
  const auto need_node = [&](int node) {
    if (graph.node(node).op != &kPlaceholder || !fed.contains({node, 0})) needed[node] = 1;
  };
  std::for_each(cut.fetches.begin(), cut.fetches.end(), need_value);
  std::for_each(cut.targets.begin(), cut.targets.end(), need_node);

  std::vector<int> nodes;
  for (int index = graph.size() - 1; index >= 0; --index) {
    if (needed[index] == 0) continue;
    const Node& node = graph.node(index);
    std::for_each(node.inputs.begin(), node.inputs.end(), need_value);
    std::for_each(node.control_inputs.begin(), node.control_inputs.end(), need_node);
    nodes.push_back(index);
  }
  std::reverse(nodes.begin(), nodes.end());
  return nodes;
}

OutputUses::OutputUses(const GraphImpl& graph, const GraphCut& cut, const std::vector<int>& nodes) {
  int count = 0;
  first_output_.reserve(graph.size());
  for (int node = 0; node < graph.size(); ++node) {
    first_output_.push_back(count);
    count += static_cast<int>(graph.node(node).outputs.size());
  }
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

  Tensors inputs;
  for (const int index : nodes) {
    const Node& node = graph.node(index);
    std::optional<HiddenScope> hidden;
    if (node.hidden) hidden.emplace();
    inputs.clear();
    for (const Endpoint at : node.inputs) {
      const bool read = graph.output(at).role != Role::value && node.reads_value_at(static_cast<int>(inputs.size()));
      inputs.push_back(read ? as_value(take(at)) : take(at));
    }
    // A captured tensor comes back as itself, so a tape that watches it sees its uses.
    Tensors outputs = node.is_source() ? Tensors{node.outputs[0].known}
                                       : execute_all(*node.op, inputs_of(inputs), node.attrs, last_part(node.name));
    for (int i = 0; i < std::ssize(outputs); ++i) {
      Tensor& value = values[uses.index({index, i})];
      if (uses.is_used({index, i}) && !value.defined()) value = std::move(outputs[i]);
    }
  }

  Tensors results;
  for (const Endpoint at : cut.fetches) results.push_back(as_value(take(at)));
  return results;
}

}  // namespace tapeflow
