#include "lib/onnx/load/liveness.hpp"

#include <algorithm>

namespace tapeflow::onnx {
namespace {

Slots captures_of_bodies(const Node& node) {
  Slots captures;
  for (const auto& body : node.bodies) {
    std::set<Slot> read = keep_needed_nodes(*body);
    for (const Slot input : body->inputs) read.erase(input);
    captures.insert(captures.end(), read.begin(), read.end());
  }
  return captures;
}

}  // namespace

std::set<Slot> keep_needed_nodes(Graph& graph) {
  std::set<Slot> needed(graph.outputs.begin(), graph.outputs.end());
  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for (Slot& output : node->outputs) {
      if (needed.erase(output) == 0) output = kNoSlot;
    }
    if (std::ranges::count(node->outputs, kNoSlot) == std::ssize(node->outputs)) continue;

    if (!node->bodies.empty()) node->captures = captures_of_bodies(*node);
    node->last_uses.clear();
    for (const Slots* read : {&node->inputs, &node->captures}) {
      for (const Slot slot : *read) {
        if (slot != kNoSlot && needed.insert(slot).second) node->last_uses.push_back(slot);
      }
    }
    kept.push_back(std::move(*node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);

  // A body runs again, so it frees only what it has computed itself.
  for (Node& node : graph.nodes) std::erase_if(node.last_uses, [&](Slot slot) { return needed.contains(slot); });
  return needed;
}

}  // namespace tapeflow::onnx
