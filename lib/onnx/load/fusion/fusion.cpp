#include "lib/onnx/load/fusion/fusion.hpp"

#include <utility>

#include "lib/onnx/load/fusion/pattern.hpp"

namespace tapeflow::onnx {
namespace {

using Pattern = std::optional<Fused> (*)(Match& match, Slot result);

// Layer normalisation has RMS normalisation inside it, and so comes first.
constexpr Pattern kPatterns[] = {match_attention, match_gelu, match_group_norm, match_layer_norm, match_rms_norm};

// Moves the matched nodes into one, which takes the place of the last. The others are left without outputs.
void replace(Graph& graph, const Match& match, Fused fused) {
  Node& last = graph.nodes[*match.parts().rbegin()];
  Node node{.op = std::string(fused.op), .name = last.name, .inputs = fused.inputs, .outputs = last.outputs};
  node.translation = [translation = std::move(fused.translation), rank = match.rank_of_numbers(),
                      cast = match.dtype_of_casts()](const Call& call) {
    const DType dtype = call[0].dtype();
    const bool suits = call[0].rank() >= rank && is_floating(dtype) && cast.value_or(dtype) == dtype;
    return suits ? translation(call) : Values();
  };

  std::set<Slot> inside;
  for (const size_t position : match.parts()) {
    Node& part = node.parts.emplace_back(std::exchange(graph.nodes[position], Node()));
    for (const Slot input : part.inputs) {
      if (!inside.contains(input)) node.captures.push_back(input);
    }
    inside.insert(part.outputs[0]);
  }
  last = std::move(node);
}

}  // namespace

void fuse_layers(Model& model) {
  for_each_graph(model.graph, [&](Graph& graph) {
    const GraphIndex index(graph);
    // Backwards, so that a pattern is found with all of its optional last nodes.
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
      if (node->outputs.size() != 1) continue;
      for (const Pattern pattern : kPatterns) {
        Match match(graph, index, model.constants);
        std::optional<Fused> fused = pattern(match, node->outputs[0]);
        if (!fused || !match.is_closed(fused->inputs)) continue;
        replace(graph, match, *std::move(fused));
        break;
      }
    }
  });
}

}  // namespace tapeflow::onnx
