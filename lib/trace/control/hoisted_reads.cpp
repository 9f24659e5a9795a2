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
      if (!uses.read.contains(variable) || uses.not_only_read.contains(variable) || values_.contains(variable))
        continue;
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

  return tapeflow::replay(function.graph(), function.cut(), feeds, [&](const NodeReplay& node) {
    // The identity keeps a read that was hidden from tapes hidden.
    const bool is_hoisted = node.node.op == &kReadVariable && !is_variable(node.inputs[0]);
    return is_hoisted ? Tensors{identity(node.inputs[0])} : run_node(node);
  });
}

TraceResult with_hoisted_reads(const TraceResult& body, const Tensors& arguments) {
  if (std::ranges::none_of(body.captures, is_variable)) return body;
  const HoistedReads reads({body});
  return trace_body(specs_of(arguments), [&](const Tensors& parameters) { return reads.replay(body, parameters); });
}

}  // namespace tapeflow
