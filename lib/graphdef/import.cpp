// Reading a frozen GraphDef into a Graph.
#include "tapeflow/graph_def.hpp"

#include <algorithm>
#include <charconv>
#include <optional>
#include <set>

#include "lib/graphdef/values.hpp"
#include "lib/io/support/files.hpp"
#include "tapeflow/extend/registry.hpp"

namespace tapeflow::graphdef {
namespace {

using io::quote;
using io::with_context;

// A limit on the outputs of all nodes, not counting the first of each. Every output takes memory, and a few bytes of a
// file can ask for a million of them.
constexpr int64_t kMaxExtraOutputs = 1 << 20;

// The name of the op that has replaced an older op of TensorFlow's. Any other name is returned as it is.
std::string_view current_name(std::string_view op) {
  constexpr std::pair<std::string_view, std::string_view> kSuccessors[] = {
      {"Add", "AddV2"},
      {"BatchMatMul", "BatchMatMulV2"},
      {"FusedBatchNorm", "FusedBatchNormV3"},
      {"FusedBatchNormV2", "FusedBatchNormV3"},
      {"PlaceholderWithDefault", "Identity"},  // A Session can feed any tensor.
  };
  for (const auto& [older, newer] : kSuccessors) {
    if (op == older) return newer;
  }
  return op;
}

void require_known_ops(const schema::Graph& stored) {
  const std::vector<std::string> known = list_ops();
  FirstUsers first_users;
  for (const schema::Node& node : stored.nodes()) {
    const bool is_known = std::binary_search(known.begin(), known.end(), current_name(node.op()));
    if (!is_known) first_users.emplace(node.op(), node.name());
  }
  if (first_users.empty()) return;
  const bool has_variables = first_users.contains("VarHandleOp") || first_users.contains("VariableV2");
  fail("it has ops that tapeflow lacks: {}; {}", list_ops_and_users(first_users),
       has_variables ? "freeze it first, with convert_variables_to_constants_v2" : "tf::register_op adds one");
}

// One entry of a node's inputs: "node", "node:output", or "^node" for a control input.
struct Edge {
  explicit Edge(std::string_view text) : node(text), is_control(text.starts_with('^')) {
    if (is_control) node.remove_prefix(1);
    const size_t colon = node.rfind(':');
    if (colon == std::string_view::npos) return;
    const char* end = node.data() + node.size();
    const auto parsed = std::from_chars(node.data() + colon + 1, end, output);
    if (parsed.ec == std::errc() && parsed.ptr == end) node = node.substr(0, colon);
  }

  std::string_view node;
  bool is_control;
  int output = 0;
};

// The nodes of a file may come in any order. This sorts them topologically, and otherwise keeps the file's order.
std::vector<const schema::Node*> in_dependency_order(const schema::Graph& stored) {
  std::map<std::string_view, int> index_of;
  for (const schema::Node& node : stored.nodes()) {
    const bool is_new = index_of.emplace(node.name(), index_of.size()).second;
    if (!is_new) fail("two nodes are called {}", quote(node.name()));
  }

  std::vector<std::vector<int>> users(stored.nodes_size());
  std::vector<int> waiting_for(stored.nodes_size());  // How many of its inputs are not in the order yet.
  std::set<int> ready;
  for (int index = 0; index < stored.nodes_size(); ++index) {
    const schema::Node& node = stored.nodes(index);
    for (const std::string& input : node.inputs()) {
      const auto source = index_of.find(Edge(input).node);
      if (source == index_of.end()) {
        fail("the input {} of the node {} does not exist", quote(input), quote(node.name()));
      }
      users[source->second].push_back(index);
    }
    waiting_for[index] = node.inputs_size();
    if (node.inputs().empty()) ready.insert(index);
  }

  std::vector<const schema::Node*> order;
  while (!ready.empty()) {
    const int index = *ready.begin();
    ready.erase(ready.begin());
    order.push_back(&stored.nodes(index));
    for (const int user : users[index]) {
      --waiting_for[user];
      if (waiting_for[user] == 0) ready.insert(user);
    }
  }
  for (int index = 0; index < stored.nodes_size(); ++index) {
    if (waiting_for[index] > 0) fail("the node {} depends on a cycle", quote(stored.nodes(index).name()));
  }
  return order;
}

class Importer {
 public:
  Importer(Graph graph, const io::ImportOptions& options)
      : graph_(std::move(graph)), unused_shapes_(options.input_shapes) {}

  void add(const schema::Node& node) {
    Tensors inputs;
    Dependencies controls;
    for (const std::string& input : node.inputs()) {
      const Edge edge(input);
      const Operation source = graph_.get_operation(edge.node);
      if (edge.is_control) {
        controls.emplace_back(source);
      } else {
        inputs.push_back(source.output(edge.output));
      }
    }

    const auto control_scope = control_dependencies(controls);
    const auto colocation_scope = colocate_with(colocation_of(node));
    const auto device_scope = device(node.device());
    const Tensors outputs = execute_op(current_name(node.op()), inputs, attrs_of(node), {.name = node.name()});
    count_outputs(outputs);
    added_names_.insert(node.name());
    require_name_kept(node);
  }

  void require_shapes_used() const {
    if (unused_shapes_.empty()) return;
    fail("it has no placeholder {}, which .input_shapes names", quote(unused_shapes_.begin()->first));
  }

 private:
  void count_outputs(const Tensors& outputs) {
    if (!outputs.empty()) extra_outputs_ += std::ssize(outputs) - 1;
    if (extra_outputs_ > kMaxExtraOutputs) {
      fail("with it, the nodes pass the limit of {} outputs besides the first of each", kMaxExtraOutputs);
    }
  }

  // A Graph renames a node whose name it has already, ignoring case. A fetch by name could then get the wrong tensor.
  void require_name_kept(const schema::Node& node) const {
    try {
      graph_.get_operation(node.name());
    } catch (const Error&) {
      fail("its name is empty, or differs from another node's only in case; rename it");
    }
  }

  // The first of the node's colocation partners that has been added already, or an empty handle.
  Operation colocation_of(const schema::Node& node) const {
    for (const schema::Node::Attr& attr : node.attrs()) {
      if (attr.name() != kColocationAttr) continue;
      for (const std::string_view entry : attr.value().list().texts()) {
        const std::string_view name = entry.substr(std::min(kColocationPrefix.size(), entry.size()));
        if (added_names_.contains(name)) return graph_.get_operation(name);
      }
    }
    return {};
  }

  Attrs attrs_of(const schema::Node& node) {
    Attrs attrs;
    if (node.op() == "PlaceholderWithDefault") return attrs;  // It becomes an Identity, which takes no attributes.

    const bool is_placeholder = node.op() == "Placeholder";
    const Signature& signature = find_op(current_name(node.op())).signature();
    for (const schema::Node::Attr& attr : node.attrs()) {
      if (attr.name().starts_with('_')) continue;  // Internal to TensorFlow, and in no op's signature.
      const auto* def = std::find_if(signature.attrs.begin(), signature.attrs.end(),
                                     [&](const AttrDef& known) { return known.name == attr.name(); });
      if (def == signature.attrs.end()) fail("{} has no attribute {}", signature.name, quote(attr.name()));
      const bool is_inferred = def->bound_by >= 0;
      const bool is_unranked_shape = is_placeholder && attr.value().shape().unknown_rank();
      if (is_inferred || is_unranked_shape) continue;
      attrs[attr.name()] = with_context(attr.name(), [&] { return value_reader_.read(attr.value(), def->kind); });
    }

    if (is_placeholder) {
      if (auto given = unused_shapes_.extract(node.name())) attrs["shape"] = given.mapped();
      if (!attrs.contains("shape")) fail("the placeholder has no rank; give its shape in .input_shapes");
    }
    return attrs;
  }

  Graph graph_;
  std::map<std::string, Shape> unused_shapes_;  // The entries of `input_shapes` that no placeholder has taken yet.
  std::set<std::string_view> added_names_;
  int64_t extra_outputs_ = 0;
  ValueReader value_reader_;
};

schema::Graph parse(const std::string& path) {
  schema::Graph stored;
  if (!stored.ParseFromString(io::read_file(path, kMaxFileBytes)) || stored.nodes().empty()) {
    fail("it is truncated, or not a GraphDef in binary form; a SavedModel has to be frozen first");
  }
  if (stored.versions().min_consumer() > GraphOptions().producer_version) {
    fail("it needs a reader of graph version {}, and this one is of {}", stored.versions().min_consumer(),
         GraphOptions().producer_version);
  }
  return stored;
}

}  // namespace
}  // namespace tapeflow::graphdef

namespace tapeflow::io {

Graph import_graph_def(const std::string& path, const ImportOptions& options) {
  return with_context(path, [&] {
    const schema::Graph stored = graphdef::parse(path);
    graphdef::require_known_ops(stored);
    const Graph graph(GraphOptions{.producer_version = stored.versions().producer()});
    const auto scope = graph.as_default();
    graphdef::Importer importer(graph, options);
    for (const schema::Node* node : graphdef::in_dependency_order(stored)) {
      with_context("the node " + quote(node->name()), [&] { importer.add(*node); });
    }
    importer.require_shapes_used();
    return graph;
  });
}

}  // namespace tapeflow::io
