#include "lib/trace/control/hoisted_reads.hpp"

#include <algorithm>
#include <set>

#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/support/op.hpp"

namespace tapeflow {
namespace {

bool is_variable(const Tensor& tensor) { return impl(tensor).role != Role::value; }

/// The id of the variable that an endpoint stands for.
uint64_t variable_at(const GraphImpl& graph, Endpoint at) { return impl(graph.output(at).known).id; }

struct VariableUses {
  void add(const GraphFunction& body) {
    const GraphImpl& graph = body.graph();
    for (const int index : needed_nodes(graph, body.cut())) {
      const Node& node = graph.node(index);
      for (int input = 0; input < std::ssize(node.inputs); ++input) {
        const Endpoint at = node.inputs[input];
        if (graph.output(at).role == Role::value) continue;
        const bool is_read = node.op == &kReadVariable || node.reads_value_at(input);
        std::set<uint64_t>& uses = is_read ? read : not_only_read;
        uses.insert(variable_at(graph, at));
      }
    }
  }

  std::set<uint64_t> read;
  std::set<uint64_t> not_only_read;
};

/// A node reads a RefVariable by itself. The read must be a node of its own, so that its result can be saved.
Tensors with_explicit_reads(const Node& node, Tensors inputs) {
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (is_variable(inputs[i]) && node.reads_value_at(i)) inputs[i] = execute(kReadVariable, {inputs[i]});
  }
  return inputs;
}

/// The feeds of a body that stand for its captures.
std::span<const Endpoint> capture_feeds(const TraceResult& body) {
  return std::span(body.function->cut().feeds).last(body.captures.size());
}

}  // namespace

HoistedReads::HoistedReads(const std::vector<TraceResult>& bodies) {
  VariableUses uses;
  for (const TraceResult& body : bodies) uses.add(*body.function);

  for (const TraceResult& body : bodies) {
    for (size_t i = 0; i < body.captures.size(); ++i) {
      if (!is_variable(body.captures[i])) continue;
      const uint64_t variable = variable_at(body.function->graph(), capture_feeds(body)[i]);
      if (!uses.read.contains(variable) || uses.not_only_read.contains(variable) || values_.contains(variable)) {
        continue;
      }
      values_[variable] = execute(kReadVariable, {body.captures[i]});
    }
  }
}

Tensors HoistedReads::replay(const TraceResult& body, const Tensors& arguments, const NodeRunner& run_node) const {
  const GraphFunction& function = *body.function;
  Tensors feeds = arguments;
  for (size_t i = 0; i < body.captures.size(); ++i) {
    feeds.push_back(body.captures[i]);
    if (!is_variable(feeds.back())) continue;
    const auto hoisted = values_.find(variable_at(function.graph(), capture_feeds(body)[i]));
    if (hoisted != values_.end()) feeds.back() = hoisted->second;
  }

  const auto run_without_reads = [&](const NodeReplay& replay) {
    // The identity keeps a read that was hidden from tapes hidden.
    if (replay.node.op == &kReadVariable && !is_variable(replay.inputs[0])) return Tensors{identity(replay.inputs[0])};
    const Tensors inputs = with_explicit_reads(replay.node, replay.inputs);
    return run_node({.index = replay.index, .node = replay.node, .inputs = inputs, .uses = replay.uses});
  };
  Tensors results = tapeflow::replay(function.graph(), function.cut(), feeds, run_without_reads);
  for (Tensor& result : results) {
    if (is_variable(result)) result = execute(kReadVariable, {result});
  }
  return results;
}

TraceResult HoistedReads::retrace(const TraceResult& body, const Tensors& arguments) const {
  if (std::ranges::none_of(body.captures, is_variable)) return body;
  return trace_body(specs_of(arguments), [&](const Tensors& parameters) { return replay(body, parameters); });
}

}  // namespace tapeflow
