#include "lib/plan/shared_folds.hpp"

#include <algorithm>

#include "lib/dispatch/op_access.hpp"

namespace tapeflow {
namespace {

// A smaller constant takes less memory than a few steps of a plan.
constexpr int64_t kLeastSharedElements = 256;

/// The nodes, other than sources, that compute from constants alone.
std::set<int> find_constant_nodes(const GraphImpl& graph, const GraphCut& cut, const std::vector<int>& nodes,
                                  const GivenConstants& given) {
  const std::set<Endpoint> fed(cut.feeds.begin(), cut.feeds.end());
  std::set<int> constant_nodes;
  const auto is_constant = [&](Endpoint at) {
    if (given.contains(at)) return impl(given.at(at)).role == Role::value;
    const Node& producer = graph.node(at.node);
    const bool is_fixed = producer.is_source() || constant_nodes.contains(at.node);
    return is_fixed && producer.outputs[at.output].role == Role::value && !fed.contains(at);
  };
  for (const int index : nodes) {
    const Node& node = graph.node(index);
    if (node.inputs.empty() || node.has_effects || behaviour(*node.op).evaluate != nullptr) continue;
    if (!std::ranges::all_of(node.inputs, is_constant)) continue;
    const auto next_fed = fed.lower_bound({index, 0});
    const bool has_fed_output = next_fed != fed.end() && next_fed->node == index;
    if (!has_fed_output) constant_nodes.insert(index);
  }
  return constant_nodes;
}

bool may_be_large(const NodeOutput& output) {
  return !output.spec.shape.is_fully_defined() || output.spec.shape.num_elements() >= kLeastSharedElements;
}

/// The large ones among the constant nodes, and those that they are computed from.
std::set<int> nodes_worth_sharing(const GraphImpl& graph, const std::set<int>& constant_nodes) {
  std::set<int> chosen;
  for (auto index = constant_nodes.rbegin(); index != constant_nodes.rend(); ++index) {
    const Node& node = graph.node(*index);
    if (!chosen.contains(*index) && std::ranges::none_of(node.outputs, may_be_large)) continue;
    chosen.insert(*index);
    for (const Endpoint at : node.inputs) {
      if (constant_nodes.contains(at.node)) chosen.insert(at.node);
    }
  }
  return chosen;
}

}  // namespace

SharedFolds::SharedFolds(const GraphImpl& graph, const GraphCut& cut, const std::vector<int>& nodes,
                         const GivenConstants& given)
    : graph_(graph) {
  for (const int index : nodes_worth_sharing(graph, find_constant_nodes(graph, cut, nodes, given))) {
    add_recipe(index, given);
  }
  if (!recipes_.empty()) find_results(cut, nodes);
}

void SharedFolds::add_recipe(int index, const GivenConstants& given) {
  const Node& node = graph_.node(index);
  ConstantRecipe::Key key;
  key.add_word(reinterpret_cast<uintptr_t>(node.op));
  for (const Attr& attr : node.attrs) key.add_attr(attr);
  for (const Endpoint at : node.inputs) {
    if (given.contains(at)) {
      key.add_tensor(given.at(at));
    } else if (graph_.node(at.node).is_source()) {
      key.add_tensor(graph_.output(at).known);
    } else {
      key.add_result(*recipes_.at(at.node), at.output);
    }
  }
  recipes_[index] = ConstantRecipe::find_or_add(std::move(key));
}

// It goes backwards, so that it knows which outputs of a node the nodes that remain will read.
void SharedFolds::find_results(const GraphCut& cut, const std::vector<int>& nodes) {
  std::set<Endpoint> is_read(cut.fetches.begin(), cut.fetches.end());
  std::set<int> leads_to_found;  // Another plan has run these nodes, so skipping them hides no error.

  // Returns whether all the outputs that are read were found.
  const auto find_outputs = [&](int index) {
    bool found_all = true;
    for (int output = 0; output < std::ssize(graph_.node(index).outputs); ++output) {
      if (!is_read.contains({index, output})) continue;
      std::shared_ptr<const Tensor> result = recipes_.at(index)->result(output);
      if (result == nullptr) {
        found_all = false;
        continue;
      }
      found_[{index, output}] = std::move(result);
      leads_to_found.insert(index);
    }
    return found_all;
  };

  for (auto index = nodes.rbegin(); index != nodes.rend(); ++index) {
    const bool is_replaced = recipes_.contains(*index) && find_outputs(*index) && leads_to_found.contains(*index);
    if (is_replaced) replaced_.insert(*index);
    for (const Endpoint at : graph_.node(*index).inputs) {
      if (!recipes_.contains(at.node)) continue;
      if (is_replaced) {
        leads_to_found.insert(at.node);
      } else {
        is_read.insert(at);
      }
    }
  }
}

void SharedFolds::publish(Program& program, const std::function<ValueId(Endpoint)>& value_at) const {
  for (const auto& [index, recipe] : recipes_) {
    program.shared.push_back(recipe);
    for (int output = 0; output < std::ssize(graph_.node(index).outputs); ++output) {
      const ValueId value = value_at({index, output});
      if (value == kNoValue || !program.values[value].defined() || !program.is_constant(value)) continue;
      const std::shared_ptr<const Tensor> shared = recipe->publish(output, program.values[value]);
      program.values[value] = *shared;
      program.shared.push_back(shared);
    }
  }
}

}  // namespace tapeflow
