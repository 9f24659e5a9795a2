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
    const bool is_control_character = static_cast<unsigned char>(c) < ' ';
    if (c == '"' || c == '\\') {
      result += '\\';
      result += c;
    } else if (c == '&') {
      result += "&amp;";
    } else {
      result += is_control_character ? ' ' : c;
    }
  }
  return result;
}

/// Splits a node's name at its slashes.
std::vector<std::string_view> parts_of(std::string_view name) {
  std::vector<std::string_view> parts;
  while (true) {
    const size_t slash = name.find('/');
    parts.push_back(name.substr(0, slash));
    if (slash == std::string_view::npos) return parts;
    name.remove_prefix(slash + 1);
  }
}

/// The name scopes in which to draw a node, outermost first.
std::vector<std::string_view> scopes_of(const GraphImpl& graph, const Node& node) {
  std::vector<std::string_view> scopes = parts_of(node.name);
  scopes.pop_back();
  if (scopes.empty() || !node.is_source()) return scopes;

  // A literal's Const is named after the node that uses it, as in `mul/x`. It is drawn beside that node, rather than
  // alone in a cluster.
  const std::string_view prefix = std::string_view(node.name).substr(0, node.name.rfind('/'));
  if (graph.find_node(prefix)) scopes.pop_back();
  return scopes;
}

/// Writes lines inside nested clusters, one cluster for each name scope.
class ClusterWriter {
 public:
  /// Closes and opens clusters until those of exactly these scopes are open.
  void move_to(const std::vector<std::string_view>& scopes) {
    const auto first_to_close = std::mismatch(open_.begin(), open_.end(), scopes.begin(), scopes.end()).first;
    const auto depth_in_common = static_cast<size_t>(first_to_close - open_.begin());
    while (open_.size() > depth_in_common) {
      open_.pop_back();
      write_line("}");
    }
    while (open_.size() < scopes.size()) {
      const std::string_view scope = scopes[open_.size()];
      write_line(fmt::format("subgraph cluster_{} {{ label=\"{}\";", num_clusters_, escaped(scope)));
      ++num_clusters_;
      open_.push_back(scope);
    }
  }

  void write_line(const std::string& line) {
    const std::string indent(2 * (open_.size() + 1), ' ');
    text_ += indent + line + "\n";
  }

  const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::vector<std::string_view> open_;
  int num_clusters_ = 0;
};

std::string nodes_text(const GraphImpl& graph) {
  // Sorting by name brings the nodes of each scope together.
  std::vector<int> order(graph.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int a, int b) { return graph.node(a).name < graph.node(b).name; });

  ClusterWriter writer;
  for (const int index : order) {
    const Node& node = graph.node(index);
    const std::string name = escaped(parts_of(node.name).back());
    const char* shape = node.inputs.empty() ? ", shape=ellipse" : "";
    writer.move_to(scopes_of(graph, node));
    writer.write_line(fmt::format("n{} [label=\"{}\\n{}\"{}];", index, name, escaped(node.op->name()), shape));
  }
  writer.move_to({});
  return writer.text();
}

std::string edges_text(const GraphImpl& graph) {
  std::string text;
  for (int index = 0; index < graph.size(); ++index) {
    for (const Endpoint from : graph.node(index).inputs) {
      text += fmt::format("  n{} -> n{} [label=\" {}\"];\n", from.node, index, graph.output(from).spec.shape);
    }
    for (const int from : graph.node(index).control_inputs) {
      text += fmt::format("  n{} -> n{} [style=dashed];\n", from, index);
    }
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
