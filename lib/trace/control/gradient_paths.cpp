#include "lib/trace/control/gradient_paths.hpp"

#include <algorithm>

#include "lib/trace/control/branch/branch.hpp"
#include "lib/trace/control/loop/loop.hpp"

namespace tapeflow {

const std::set<int>& GradientPaths::inputs_behind(const Control& control, int output) {
  const std::pair key(&control, output);
  if (!found_.contains(key)) found_.emplace(key, find_inputs_behind(control, output));
  return found_.at(key);
}

std::set<int> GradientPaths::find_inputs_behind(const Control& control, int output) {
  std::set<int> inputs;
  if (!is_differentiable(control.output_specs()[output].dtype)) return inputs;

  if (const auto* loop = dynamic_cast<const Loop*>(&control)) {
    const LoopForm& form = loop->form();
    const size_t fetch = output - Loop::output_of_fetch(0);
    if (fetch < form.num_carries) inputs.insert(Loop::input_of_feed(fetch));  // The loop may not iterate.
    for (const int feed : feeds_behind(*form.body, fetch, form.num_carries)) inputs.insert(Loop::input_of_feed(feed));
    return inputs;
  }

  for (const Arm& arm : static_cast<const Branch&>(control).arms()) {
    const size_t fetch = std::ranges::find(arm.outputs, output) - arm.outputs.begin();
    if (fetch == arm.outputs.size()) continue;
    for (const int feed : feeds_behind(*arm.function, fetch, /*num_carries=*/0)) inputs.insert(arm.inputs[feed]);
  }
  return inputs;
}

std::set<int> GradientPaths::feeds_behind(const GraphFunction& function, size_t fetch, size_t num_carries) {
  const GraphImpl& graph = function.graph();
  const GraphCut& cut = function.cut();
  std::map<Endpoint, int> feed_at;
  for (int feed = 0; feed < std::ssize(cut.feeds); ++feed) feed_at[cut.feeds[feed]] = feed;

  std::set<int> feeds;
  std::set<Endpoint> seen;
  std::vector<Endpoint> pending{cut.fetches[fetch]};
  while (!pending.empty()) {
    const Endpoint at = pending.back();
    pending.pop_back();
    if (!is_differentiable(graph.output(at).spec.dtype) || !seen.insert(at).second) continue;

    if (feed_at.contains(at)) {
      const int feed = feed_at.at(at);
      feeds.insert(feed);
      if (std::cmp_less(feed, num_carries)) pending.push_back(cut.fetches[feed]);
      continue;
    }
    const Node& node = graph.node(at.node);
    if (node.hidden || node.op->has(Trait::no_derivative)) continue;
    if (const Control* inner = control_of(node.attrs)) {
      for (const int input : inputs_behind(*inner, at.output)) pending.push_back(node.inputs[input]);
    } else {
      pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
    }
  }
  return feeds;
}

}  // namespace tapeflow
