// Writing a graph as a frozen GraphDef.
#include "tapeflow/graph_def.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "lib/graph/known_values.hpp"
#include "lib/graphdef/tensorflow_ops.hpp"
#include "lib/graphdef/values.hpp"
#include "lib/io/support/atomic_file.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/graph/session.hpp"

namespace tapeflow::graphdef {
namespace {

// The parts of a decomposition may be decomposed in turn. This limit stops one that leads back to its own op.
constexpr int kMaxRewriteDepth = 16;

bool is_variable(const Operation& node) { return node.type() == "VarHandleOp" || node.type() == "VariableV2"; }

// The attributes of a node as `execute` takes them: those that are not inferred, in the order of their declaration.
std::vector<Attr> attrs_in_order(const OpDef& op, const Operation& node) {
  std::vector<Attr> attrs;
  for (const AttrDef& attr : op.signature().attrs) {
    if (attr.bound_by < 0) attrs.push_back(node.attr(attr.name));
  }
  return attrs;
}

bool can_decompose(const Operation& node) {
  const std::vector<std::string> registered = list_ops();
  if (!std::binary_search(registered.begin(), registered.end(), node.type())) return false;
  const OpDef& op = find_op(node.type());
  return op.has_decomposition() && op.can_decompose(attrs_in_order(op, node));
}

Tensors decompose(const Operation& node, const Tensors& inputs) {
  const OpDef& op = find_op(node.type());
  return op.decompose(inputs, attrs_in_order(op, node));
}

// Whether the node gives its first input, and has a second one only for gradients. `vmap` makes such nodes.
bool has_gradient_twin(const Operation& node) { return node.type() == "WithGradientOf"; }

// The nodes that `roots` need, each after its inputs.
Operations needed_nodes(const Operations& roots) {
  std::set<std::string> needed;
  for (const Operation& root : roots) needed.insert(root.name());

  const Operations all_nodes = roots.front().graph().operations();
  Operations nodes;
  for (auto node = all_nodes.rbegin(); node != all_nodes.rend(); ++node) {
    if (!needed.contains(node->name())) continue;
    nodes.push_back(*node);
    const Tensors inputs = has_gradient_twin(*node) ? Tensors{node->input(0)} : node->inputs();
    for (const Tensor& input : inputs) needed.insert(input.op().name());
    for (const Operation& control : node->control_inputs()) needed.insert(control.name());
  }
  std::reverse(nodes.begin(), nodes.end());
  return nodes;
}

// Throws unless every node can be written, frozen or decomposed. The error puts `name_prefix` before the nodes' names.
void require_exportable(const Operations& nodes, const std::string& name_prefix = {}) {
  FirstUsers refused;
  for (const Operation& node : nodes) {
    const bool gets_frozen = is_variable(node) || node.type() == "ReadVariableOp";
    const bool has_own_form = node.type() == "Ensure" || has_gradient_twin(node);
    if (gets_frozen || has_own_form || is_tensorflow_op(node.type()) || can_decompose(node)) continue;
    refused.emplace(node.type(), name_prefix + node.name());
  }
  if (refused.empty()) return;
  fail(
      "these ops cannot be written to a frozen TensorFlow graph: {}; it has no random draws, assignments or control "
      "flow, so if a model has dropout or batch norm, take it out of training mode with set_training(false)",
      list_ops_and_users(refused));
}

// TensorFlow's rule is [A-Za-z0-9.][A-Za-z0-9_./>-]*.
void require_valid_name(const std::string& name) {
  const auto can_start = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '.';
  };
  const auto can_follow = [&](char c) { return can_start(c) || c == '_' || c == '/' || c == '>' || c == '-'; };
  if (!can_start(name[0]) || !std::all_of(name.begin(), name.end(), can_follow)) {
    fail("TensorFlow refuses the name {}; use letters, digits and . _ / -, and start with a letter", io::quote(name));
  }
}

void add_attr(schema::Node& stored, std::string_view name, const Attr& value) {
  schema::Node::Attr& attr = *stored.add_attrs();
  attr.set_name(std::string(name));
  *attr.mutable_value() = write_value(value);
}

// Makes a Const of the node, which has no attributes yet.
void write_string_constant(const std::string& text, schema::Node& stored) {
  schema::Node::Attr& dtype = *stored.add_attrs();
  dtype.set_name("dtype");
  dtype.mutable_value()->set_type(kStringCode);
  schema::Node::Attr& value = *stored.add_attrs();
  value.set_name("value");
  value.mutable_value()->mutable_tensor()->set_type(kStringCode);
  value.mutable_value()->mutable_tensor()->add_texts(text);
}

// A node of the default graph that is like `input`. Axes and shapes keep their values, which a rewrite may need.
Tensor stand_in_for(const Tensor& input) {
  const Tensor known = is_integer(input.dtype()) ? values_if_known(input) : Tensor();
  if (!known.defined()) return placeholder(input.dtype(), input.shape());
  return execute_op("Const", Tensors(), {{"value", known}, {"dtype", known.dtype()}})[0];
}

// A graph whose nodes are being written: the user's graph, or the parts into which one node was rewritten.
struct SourceGraph {
  Session session;  // Reads the variables.
  // The name in the file of each node. A node that stands in for an input has the name of that input's tensor.
  std::map<std::string, std::string> names = {};
  // For parts, the node of the user's graph that they replace, and how many decompositions lie in between.
  Operation replaced = {};
  int depth = 0;
  // The rewrites that led to these parts, each with the op that it replaced.
  std::vector<std::pair<Rewrite, std::string>> rewrites = {};

  // Null if TensorFlow can run the node as it is, or if there is no other way to write it.
  Rewrite find_rewrite(const Operation& node) const {
    for (const Rewrite workaround : workarounds_for(node)) {
      if (std::ranges::count(rewrites, std::pair(workaround, node.type())) == 0) return workaround;
    }
    return !is_tensorflow_op(node.type()) && can_decompose(node) ? decompose : nullptr;
  }

  // The node of the user's graph whose device and colocation `node` gets in the file.
  const Operation& origin_of(const Operation& node) const { return replaced.defined() ? replaced : node; }

  std::string input_name(const Tensor& tensor) const {
    const std::string node = tensor.op().name();
    const std::string output_suffix = tensor.name().substr(node.size());
    return names.at(node) + (output_suffix == ":0" ? "" : output_suffix);
  }

  std::string control_input_name(const Operation& node) const {
    const std::string name = names.at(node.name());
    return "^" + name.substr(0, name.find(':'));
  }
};

class Exporter {
 public:
  explicit Exporter(const Operations& nodes) : user_graph_{.session = Session(nodes.front().graph())} {
    for (const Operation& node : nodes) user_graph_.names[node.name()] = claim_name(node.name());
    stored_.mutable_versions()->set_producer(nodes.front().graph().producer_version());
    for (const Operation& node : nodes) add(node, user_graph_);
  }

  const schema::Graph& stored() const { return stored_; }

 private:
  // Reserves a name in the file. It is `name`, with underscores added if that is taken.
  std::string claim_name(std::string name) {
    require_valid_name(name);
    while (taken_names_.contains(io::lower_case(name))) name += "_";
    taken_names_.insert(io::lower_case(name));
    return name;
  }

  void add(const Operation& node, const SourceGraph& source) {
    schema::Node& stored = append_equivalent(node, source);
    for (const Operation& control : node.control_inputs()) stored.add_inputs(source.control_input_name(control));
  }

  // Appends what takes the place of `node` in the file, and returns the stored node that bears its name.
  schema::Node& append_equivalent(const Operation& node, const SourceGraph& source) {
    const std::string name = source.names.at(node.name());
    const Operation& origin = source.origin_of(node);
    if (is_variable(node)) {
      const Tensor value = source.session.run(node.output());
      return append(name, origin, "Const", {{"dtype", value.dtype()}, {"value", value}}, /*inputs=*/{}, source);
    }
    if (node.type() == "ReadVariableOp") return append_identity(name, origin, node.inputs(), source);
    if (has_gradient_twin(node)) return append_identity(name, origin, {node.input(0)}, source);
    if (node.type() == "Ensure") return append_assertion(node, source);
    if (const Rewrite rewrite = source.find_rewrite(node)) return append_rewritten(node, rewrite, source);
    return append(name, origin, node.type(), node.attrs(), node.inputs(), source);
  }

  // The inputs are tensors of `source`. The device and the colocation are those of `origin`.
  schema::Node& append(const std::string& name, const Operation& origin, const std::string& op, const Attrs& attrs,
                       const Tensors& inputs, const SourceGraph& source) {
    schema::Node& stored = *stored_.add_nodes();
    stored.set_name(name);
    stored.set_op(op);
    stored.set_device(origin.device());
    for (const Tensor& input : inputs) stored.add_inputs(source.input_name(input));
    for (const auto& [attr_name, value] : attrs) add_attr(stored, attr_name, value);

    // TensorFlow refuses a colocation with a node that is not in the file.
    const Operation partner = origin.colocated_with();
    if (partner.defined() && user_graph_.names.contains(partner.name())) {
      add_attr(stored, kColocationAttr, std::vector{std::string(kColocationPrefix) + partner.name()});
    }
    return stored;
  }

  // Appends a node whose outputs are `values`.
  schema::Node& append_identity(const std::string& name, const Operation& origin, const Tensors& values,
                                const SourceGraph& source) {
    if (values.size() == 1) return append(name, origin, "Identity", {{"T", values[0].dtype()}}, values, source);
    std::vector<DType> dtypes;
    for (const Tensor& value : values) dtypes.push_back(value.dtype());
    return append(name, origin, "IdentityN", {{"T", dtypes}}, values, source);
  }

  // Appends an Assert, and then an identity that waits for it. Its message has the values after the text.
  schema::Node& append_assertion(const Operation& node, const SourceGraph& source) {
    const std::string name = source.names.at(node.name());
    const Operation& origin = source.origin_of(node);
    const auto append_part = [&](const std::string& op, const Attrs& attrs, const Tensors& inputs) -> schema::Node& {
      return append(claim_name(name + "/" + op), origin, op, attrs, inputs, source);
    };

    // Under `vmap` there is a condition for each example.
    std::vector<int64_t> all_axes(node.input(1).rank());
    std::iota(all_axes.begin(), all_axes.end(), 0);
    const schema::Node& axes = append_part("Const", {{"dtype", int64}, {"value", IntList(all_axes).tensor()}}, {});
    schema::Node& holds = append_part("All", {{"Tidx", int64}}, {node.input(1)});
    holds.add_inputs(axes.name());

    schema::Node& message = append_part("Const", {}, {});
    write_string_constant(node.attr("message").get<std::string>(), message);
    schema::Node& check = append_part("Assert", {{"T", std::vector{float64, float64}}}, {});
    check.mutable_attrs(0)->mutable_value()->mutable_list()->set_types(0, kStringCode);
    for (const std::string& input : {holds.name(), message.name(), source.input_name(node.input(2))}) {
      check.add_inputs(input);
    }

    schema::Node& result = append_identity(name, origin, {node.input(0)}, source);
    result.add_inputs("^" + check.name());
    return result;
  }

  // Appends the parts of a node under "NAME/", and then an identity that gives their results the node's own name.
  // The parts are built in a graph of their own, which leaves the user's graph unchanged.
  schema::Node& append_rewritten(const Operation& node, Rewrite rewrite, const SourceGraph& source) {
    const std::string name = source.names.at(node.name());
    const Operation& origin = source.origin_of(node);
    const int depth = source.depth + (rewrite == decompose ? 1 : 0);
    if (depth > kMaxRewriteDepth) {
      fail("the node {} still has a {} after {} rounds of decomposition; a decomposition must not lead back to its op",
           io::quote(origin.name()), io::quote(node.type()), kMaxRewriteDepth);
    }

    const Graph graph;
    const auto scope = graph.as_default();
    SourceGraph parts{.session = Session(graph), .replaced = origin, .depth = depth, .rewrites = source.rewrites};
    parts.rewrites.emplace_back(rewrite, node.type());
    Tensors stand_ins;
    for (const Tensor& input : node.inputs()) {
      const Tensor stand_in = stand_in_for(input);
      parts.names[stand_in.op().name()] = source.input_name(input);
      stand_ins.push_back(stand_in);
    }

    Tensors results =
        io::with_context("the node " + io::quote(origin.name()), [&] { return rewrite(node, stand_ins); });
    for (Tensor& result : results) {
      // A rule may return a tensor from outside, such as a constant, which has no node here yet.
      if (!result.is_symbolic() || result.op().graph() != graph) result = identity(result);
    }

    require_exportable(graph.operations(), name + "/");
    for (const Operation& part : graph.operations()) {
      const bool is_stand_in = parts.names.contains(part.name());
      if (is_stand_in) continue;
      parts.names[part.name()] = claim_name(name + "/" + part.name());
      add(part, parts);
    }
    return append_identity(name, origin, results, parts);
  }

  SourceGraph user_graph_;
  std::set<std::string> taken_names_;  // In lower case, since names that differ only in case count as one.
  schema::Graph stored_;
};

// `effects` are nodes to export although no output needs them.
std::string serialize(const Tensors& outputs, const Operations& effects = {}) {
  if (outputs.empty()) fail("there are no outputs to export");
  Operations roots = effects;
  for (const Tensor& output : outputs) {
    if (!output.is_symbolic()) {
      fail("the output {} is in no graph; compute it under graph.as_default(), or pass a function", describe(output));
    }
    roots.push_back(output.op());
    if (roots.back().graph() != roots.front().graph()) fail("the outputs belong to different graphs");
  }

  const Operations nodes = needed_nodes(roots);
  require_exportable(nodes);
  const Exporter exporter(nodes);
  const size_t bytes = exporter.stored().ByteSizeLong();
  if (bytes > kMaxFileBytes) fail("the graph takes {} bytes, and the format's limit is {}", bytes, kMaxFileBytes);
  return exporter.stored().SerializeAsString();
}

}  // namespace
}  // namespace tapeflow::graphdef

namespace tapeflow {

void io::export_graph_def(const std::string& path, const TensorList& outputs) {
  save_text(path, with_context(path, [&] { return graphdef::serialize(outputs); }));
}

void detail::export_function(const std::string& path, const std::function<TensorList(const Tensor&)>& forward,
                             DType dtype, const Shape& shape) {
  const auto freeze = [&] {
    const Graph graph;
    const auto scope = graph.as_default();
    const Tensor x = placeholder(dtype, shape, {.name = "x"});
    Tensors results;
    // The name scope keeps the function's own nodes from taking the names "Identity", "Identity_1" and so on.
    const Operation effects = group_effects([&] {
      const auto inside = name_scope("forward");
      results = forward(x);
    });
    for (Tensor& result : results) result = identity(result, {.name = "Identity"});
    return graphdef::serialize(results, effects.control_inputs());
  };
  io::save_text(path, io::with_context(path, freeze));
}

}  // namespace tapeflow
