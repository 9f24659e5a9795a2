#include "tapeflow/graph_def.hpp"

#include <algorithm>
#include <set>

#include "lib/graphdef/lowering.hpp"
#include "lib/graphdef/values.hpp"
#include "lib/io/support/atomic_file.hpp"
#include "tapeflow/graph/session.hpp"

namespace tapeflow::graphdef {
namespace {

// The name in the file of each node of a graph, or of the tensor that a node stands in for.
using Names = std::map<std::string, std::string>;

bool is_variable(const Operation& node) { return node.type() == "VarHandleOp" || node.type() == "VariableV2"; }

// Those that `roots` need, each after its inputs.
Operations needed_nodes(const Operations& roots) {
  std::set<std::string> needed;
  for (const Operation& root : roots) needed.insert(root.name());
  const Operations all_nodes = roots.front().graph().operations();
  Operations nodes;
  for (auto node = all_nodes.rbegin(); node != all_nodes.rend(); ++node) {
    if (!needed.contains(node->name())) continue;
    nodes.push_back(*node);
    for (const Tensor& input : node->inputs()) needed.insert(input.op().name());
    for (const Operation& control : node->control_inputs()) needed.insert(control.name());
  }
  return {nodes.rbegin(), nodes.rend()};
}

void require_exportable(const Operations& nodes) {
  std::map<std::string, std::string> first_users;
  for (const Operation& node : nodes) {
    const bool freezes = is_variable(node) || node.type() == "ReadVariableOp";
    if (!freezes && !is_tensorflow_op(node.type()) && find_lowering(node) == nullptr) {
      first_users.emplace(node.type(), node.name());
    }
  }
  if (first_users.empty()) return;
  fail(
      "these ops have no place in a frozen TensorFlow graph: {}; export a forward pass with no random draws, "
      "assignments or control flow, and with its modules out of training mode",
      list_ops_and_users(first_users));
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

std::string input_name(const Tensor& tensor, const Names& names) {
  const std::string node = tensor.op().name();
  const std::string output = tensor.name().substr(node.size());
  return names.at(node) + (output == ":0" ? "" : output);
}

class Exporter {
 public:
  explicit Exporter(const Operations& nodes) : session_(nodes.front().graph()) {
    for (const Operation& node : nodes) {
      require_valid_name(node.name());
      names_[node.name()] = node.name();
      taken_.insert(io::lower_case(node.name()));
    }
    stored_.mutable_versions()->set_producer(nodes.front().graph().producer_version());
    for (const Operation& node : nodes) add(node);
  }

  const schema::Graph& stored() const { return stored_; }

 private:
  void add(const Operation& node) {
    schema::Node* stored = nullptr;
    if (is_variable(node)) {
      const Tensor value = session_.run(node.output());
      stored = &append(node.name(), node, "Const", {{"dtype", value.dtype()}, {"value", value}});
    } else if (node.type() == "ReadVariableOp") {
      stored = &append_identity(node, node.inputs(), names_);
    } else if (const Lowering lowering = find_lowering(node)) {
      stored = &append_lowered(node, lowering);
    } else {
      stored = &append(node.name(), node, node.type(), node.attrs(), node.inputs(), names_);
    }
    for (const Operation& control : node.control_inputs()) stored->add_inputs("^" + control.name());
  }

  // `origin` is the node of the exported graph that this one is, or is a part of.
  schema::Node& append(const std::string& name, const Operation& origin, const std::string& op, const Attrs& attrs,
                       const Tensors& inputs = {}, const Names& names = {}) {
    schema::Node& stored = *stored_.add_nodes();
    stored.set_name(name);
    stored.set_op(op);
    stored.set_device(origin.device());
    for (const Tensor& input : inputs) stored.add_inputs(input_name(input, names));
    for (const auto& [attr_name, value] : attrs) add_attr(stored, attr_name, value);
    // TensorFlow refuses a colocation with a node that is not in the file.
    const Operation partner = origin.colocated_with();
    if (partner.defined() && names_.contains(partner.name())) {
      add_attr(stored, kColocationAttr, std::vector{std::string(kColocationPrefix) + partner.name()});
    }
    return stored;
  }

  // Gives `values` the names of the node's outputs.
  schema::Node& append_identity(const Operation& node, const Tensors& values, const Names& names) {
    if (values.size() == 1) return append(node.name(), node, "Identity", {{"T", values[0].dtype()}}, values, names);
    std::vector<DType> dtypes;
    for (const Tensor& value : values) dtypes.push_back(value.dtype());
    return append(node.name(), node, "IdentityN", {{"T", dtypes}}, values, names);
  }

  // The parts are built in a graph of their own, which leaves the user's as it is.
  schema::Node& append_lowered(const Operation& node, Lowering lowering) {
    const Graph parts;
    const auto scope = parts.as_default();
    Names names;
    Tensors stand_ins;
    for (const Tensor& input : node.inputs()) {
      stand_ins.push_back(placeholder(input.dtype(), input.shape()));
      names[stand_ins.back().op().name()] = input_name(input, names_);
    }
    const Tensors results = lowering(node, stand_ins);
    for (const Operation& part : parts.operations()) {
      if (names.contains(part.name())) continue;
      std::string name = node.name() + "/" + part.name();
      while (!taken_.insert(io::lower_case(name)).second) name += "_";
      names[part.name()] = name;
      append(name, node, part.type(), part.attrs(), part.inputs(), names);
    }
    return append_identity(node, results, names);
  }

  Session session_;
  Names names_;
  std::set<std::string> taken_;  // In lower case, as names that differ only in case count as one.
  schema::Graph stored_;
};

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
    // Under a scope, so that the names of the results stay free.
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
