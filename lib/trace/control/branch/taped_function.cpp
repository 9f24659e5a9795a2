#include "lib/trace/control/branch/taped_function.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "lib/ops/state/variable_state.hpp"
#include "tapeflow/extend/execute.hpp"

namespace tapeflow {
namespace {

/// What a gradient can reach from a function's results.
struct Ancestry {
  explicit Ancestry(const GraphFunction& function) {
    const GraphImpl& graph = function.graph();
    const std::vector<Endpoint>& results = function.cut().fetches;
    const std::vector<int> nodes = needed_nodes(graph, function.cut());
    std::set<int> reached;
    for (const Endpoint at : results) reached.insert(at.node);

    for (auto index = nodes.rbegin(); index != nodes.rend(); ++index) {
      const Node& node = graph.node(*index);
      if (node.hidden || node.op->has(Trait::no_derivative)) continue;
      if (node.op == &kReadVariable) read_variables.insert(node.inputs[0]);
      if (!reached.contains(*index)) continue;
      for (const Endpoint at : node.inputs) {
        if (!is_differentiable(graph.output(at).spec.dtype)) continue;
        ancestors.insert(at);
        reached.insert(at.node);
      }
    }
  }

  std::set<Endpoint> ancestors;       // The values to which a gradient passes from some other value that is a result.
  std::set<Endpoint> read_variables;  // Those that a tape would see being read.
};

/// The last node of each stage, in order.
std::set<int> ends_of_stages(const GraphFunction& function, const Ancestry& ancestry) {
  const GraphImpl& graph = function.graph();
  std::set<int> ends{graph.size()};
  for (const Endpoint at : function.cut().fetches) {
    const Node& node = graph.node(at.node);
    if (ancestry.ancestors.contains(at) && node.op != &kPlaceholder && !node.is_source()) ends.insert(at.node);
  }
  return ends;
}

/// The cut of each stage, by its last node. `given` are the values that exist before the first stage. Returns nothing
/// if the function cannot be cut at those nodes.
std::optional<std::map<int, GraphCut>> cuts_of_stages(const GraphFunction& function, const std::set<int>& ends,
                                                      const std::map<Endpoint, int>& given) {
  const GraphImpl& graph = function.graph();
  const auto stage_of = [&](int node) { return *ends.lower_bound(node); };
  std::map<int, std::set<Endpoint>> feeds;
  std::map<int, std::set<Endpoint>> fetches;
  std::map<int, GraphCut> cuts;
  for (const Endpoint at : function.cut().fetches) {
    if (!given.contains(at)) fetches[stage_of(at.node)].insert(at);
  }
  for (const int target : function.cut().targets) cuts[stage_of(target)].targets.push_back(target);

  for (const int index : needed_nodes(graph, function.cut())) {
    const Node& node = graph.node(index);
    const int stage = stage_of(index);
    // A node that another stage waits for would run in both.
    if (std::ranges::any_of(node.control_inputs, [&](int other) { return stage_of(other) != stage; })) return {};
    for (const Endpoint at : node.inputs) {
      const Node& producer = graph.node(at.node);
      if (!given.contains(at) && (producer.is_source() || stage_of(at.node) == stage)) continue;
      feeds[stage].insert(at);
      if (given.contains(at)) continue;
      if (producer.op == &kReadVariable) return {};  // A sparse gradient would become dense between the stages.
      fetches[stage_of(at.node)].insert(at);
    }
  }

  for (const int end : ends) {
    cuts[end].feeds.assign(feeds[end].begin(), feeds[end].end());
    cuts[end].fetches.assign(fetches[end].begin(), fetches[end].end());
  }
  return cuts;
}

}  // namespace

TapedFunction::TapedFunction(const GraphFunction& function, const Flags& is_tracked) {
  const GraphImpl& graph = function.graph();
  const std::vector<Endpoint>& results = function.cut().fetches;
  const Ancestry ancestry(function);

  std::map<Endpoint, int> positions;  // Among the values of a call.
  const auto add_value = [&](Endpoint at) { positions.emplace(at, positions.size()); };
  for (size_t i = 0; i < is_tracked.size(); ++i) {
    const Tensor& source = function.graph().embedded[i];
    const Endpoint at = graph.find(source).value();
    // A captured tensor that is returned must come back as itself.
    if ((is_tracked[i] && ancestry.ancestors.contains(at)) || std::ranges::count(results, at) > 0) {
      add_value(at);
      sources_.push_back(source);
    } else if (is_tracked[i] && ancestry.read_variables.contains(at)) {
      variables_without_path_.push_back(source);
    }
  }
  for (const Endpoint at : function.cut().feeds) add_value(at);

  const auto cuts = cuts_of_stages(function, ends_of_stages(function, ancestry), positions);
  can_run_ = cuts.has_value();
  if (!cuts) return;
  for (const auto& [end, cut] : *cuts) {
    if (cut.fetches.empty() && cut.targets.empty()) continue;
    Stage stage{.branch = Branch::calling(function.with_cut(cut), Saving::costly_too), .inputs = {}};
    for (const Endpoint at : cut.feeds) stage.inputs.push_back(positions.at(at));
    for (const Endpoint at : cut.fetches) add_value(at);
    stages_.push_back(std::move(stage));
  }
  for (const Endpoint at : results) results_.push_back(positions.at(at));
}

Tensors TapedFunction::call(std::span<const Tensor> arguments) const {
  for (const Tensor& variable : variables_without_path_) execute(kReadVariable, {variable});
  Tensors values = joined(sources_, arguments);
  for (const Stage& stage : stages_) {
    const Tensors outputs = stage.branch->results(picked(values, stage.inputs), "function");
    values.insert(values.end(), outputs.begin(), outputs.end());
  }
  return picked(values, results_);
}

}  // namespace tapeflow
