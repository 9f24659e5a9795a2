// A graph in Graphviz's DOT language.
#include <algorithm>
#include <numeric>

#include "lib/core/errors/fail.hpp"
#include "lib/graph/graph_impl.hpp"

namespace tapeflow {
namespace {

// Within quotes, Graphviz gives a meaning to the quote, the backslash and HTML entities.
std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (c == '"' || c == '\\') result += '\\';
    result += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    if (c == '&') result += "amp;";
  }
  return result;
}

std::vector<std::string_view> parts_of(std::string_view name) {
  std::vector<std::string_view> parts;
  for (size_t slash = name.find('/'); slash != std::string_view::npos; slash = name.find('/')) {
    parts.push_back(name.substr(0, slash));
    name.remove_prefix(slash + 1);
  }
  parts.push_back(name);
  return parts;
}

// A literal's Const is named inside its user's name, as in `mul/x`, but one literal makes a poor cluster.
std::vector<std::string_view> scopes_of(const GraphImpl& graph, const Node& node) {
  std::vector<std::string_view> scopes = parts_of(node.name);
  scopes.pop_back();
  const std::string_view name = node.name;
  if (node.is_source() && !scopes.empty() && graph.find_node(name.substr(0, name.rfind('/')))) scopes.pop_back();
  return scopes;
}

std::string nodes_text(const GraphImpl& graph) {
  std::vector<int> order(graph.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int a, int b) { return graph.node(a).name < graph.node(b).name; });

  std::string text;
  std::vector<std::string_view> open;
  int clusters = 0;
  const auto indent = [&] { return std::string(2 * (open.size() + 1), ' '); };
  const auto close_to = [&](size_t depth) {
    while (open.size() > depth) {
      open.pop_back();
      text += indent() + "}\n";
    }
  };
  for (const int index : order) {
    const Node& node = graph.node(index);
    const std::vector<std::string_view> scopes = scopes_of(graph, node);
    close_to(std::mismatch(open.begin(), open.end(), scopes.begin(), scopes.end()).first - open.begin());
    while (open.size() < scopes.size()) {
      text +=
          fmt::format("{}subgraph cluster_{} {{ label=\"{}\";\n", indent(), clusters++, escaped(scopes[open.size()]));
      open.push_back(scopes[open.size()]);
    }
    text += fmt::format("{}n{} [label=\"{}\\n{}\"{}];\n", indent(), index, escaped(parts_of(node.name).back()),
                        escaped(node.op->name()), node.inputs.empty() ? ", shape=ellipse" : "");
  }
  close_to(0);
  return text;
}

std::string edges_text(const GraphImpl& graph) {
  std::string text;
  for (int index = 0; index < graph.size(); ++index) {
    for (const Endpoint from : graph.node(index).inputs) {
      text += fmt::format("  n{} -> n{} [label=\" {}\"];\n", from.node, index, graph.output(from).spec.shape);
    }
    for (const int from : graph.node(index).control_inputs)
      text += fmt::format("  n{} -> n{} [style=dashed];\n", from, index);
  }
  return text;
}

}  // namespace

std::string Graph::to_dot() const {
  const GraphImpl& graph = GraphAccess::impl(*this);
  return "digraph {\n  graph [style=rounded, color=gray, labeljust=l];\n  node [shape=box];\n  edge [fontsize=10];\n" +
         nodes_text(graph) + edges_text(graph) + "}\n";
}

}  // namespace tapeflow
