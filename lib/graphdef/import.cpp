// Reading a frozen GraphDef into a Graph.
#include "tapeflow/graph_def.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>

#include "lib/graphdef/branches.hpp"
#include "lib/graphdef/functions.hpp"
#include "lib/graphdef/selection.hpp"
#include "lib/graphdef/stored_call.hpp"
#include "lib/graphdef/values.hpp"
#include "lib/io/support/files.hpp"

namespace tapeflow::graphdef {
namespace {

using io::quote;
using io::with_context;

// A limit on the outputs of all nodes, not counting the first of each. Every output takes memory, and a few bytes of a
// file can ask for a million of them.
constexpr int64_t kMaxExtraOutputs = 1 << 20;

bool is_branch_op(std::string_view op) { return op == "Switch" || op == "Merge" || op == "Assert"; }

// Maps each op of the nodes to its equivalent, or to null. Throws if there are ops that cannot be imported.
std::map<std::string_view, const OpDef*> find_equivalents(const Nodes& nodes) {
  std::map<std::string_view, const OpDef*> equivalents;
  FirstUsers lacking;
  for (const schema::Node& node : nodes) {
    if (equivalents.contains(node.op())) continue;
    const OpDef* op = equivalents[node.op()] = find_equivalent(node.op());
    const bool is_known = op != nullptr || find_translation(node.op()) != nullptr || is_branch_op(node.op());
    if (!is_known) lacking.emplace(node.op(), node.name());
  }
  if (lacking.empty()) return equivalents;
  const bool has_variables = lacking.contains("VarHandleOp") || lacking.contains("VariableV2");
  fail("it has ops that tapeflow lacks: {}; {}", list_ops_and_users(lacking),
       has_variables ? "freeze it first, with convert_variables_to_constants_v2"
                     : "the options .outputs and .inputs leave nodes out, and tf::register_op adds an op");
}

// The outputs of each fed node, in order.
std::map<std::string_view, std::vector<TensorSpec>> fed_outputs(const io::ImportOptions& options) {
  std::map<std::pair<std::string_view, int>, TensorSpec> sorted;
  for (const auto& [name, spec] : options.inputs) {
    const Edge edge(name);
    if (!sorted.emplace(std::pair(edge.node, edge.output), spec).second) fail(".inputs names {} twice", quote(name));
  }
  std::map<std::string_view, std::vector<TensorSpec>> outputs;
  for (const auto& [edge, spec] : sorted) {
    std::vector<TensorSpec>& specs = outputs[edge.first];
    if (edge.second != std::ssize(specs)) {
      fail(".inputs names output {} of {}, so it must also name those before", edge.second, quote(edge.first));
    }
    specs.push_back(spec);
  }
  return outputs;
}

// A node whose inputs have been imported.
struct Pending {
  const schema::Node& node;
  std::vector<Value> inputs = {};
  Dependencies controls = {};
  Tensor guard = {};
};

// What a node has become. Later nodes read `outputs`, which need not be the operation's own.
struct Imported {
  Operation operation;
  std::vector<Value> outputs = {};
  Tensor guard = {};
};

class Importer {
 public:
  Importer(Graph graph, const Nodes& nodes, const io::ImportOptions& options)
      : graph_(std::move(graph)),
        equivalents_(find_equivalents(nodes)),
        reserved_names_(nodes),
        unused_shapes_(options.input_shapes),
        fed_outputs_(fed_outputs(options)) {}

  void add(const schema::Node& node) {
    const auto colocation_scope = colocate_with(colocation_of(node));
    const auto device_scope = device(node.device());
    Imported imported = convert(with_inputs(node));
    count_outputs(imported.outputs.size());
    // A Graph renames a node whose name it has already, ignoring case. A fetch by name could then get the wrong tensor.
    if (imported.operation.name() != node.name()) {
      fail("its name is empty, or differs from another node's only in case; rename it");
    }
    imported_.emplace(node.name(), std::move(imported));
  }

  void require_options_used(const io::ImportOptions& options) const {
    for (const std::string& name : options.outputs) {
      if (Edge(name).output != 0) value_at(Edge(name));
    }
    if (unused_shapes_.empty()) return;
    fail("it has no placeholder {}, which .input_shapes names; .inputs makes one of any node",
         quote(unused_shapes_.begin()->first));
  }

 private:
  const Value& value_at(const Edge& edge) const {
    const std::vector<Value>& outputs = imported_.at(edge.node).outputs;
    if (edge.output >= 0 && edge.output < std::ssize(outputs)) return outputs[edge.output];
    fail("the node {} has no output {}{}", quote(edge.node), edge.output,
         fed_outputs_.contains(edge.node) ? "; name that in .inputs too" : "");
  }

  // Runs `build`, which adds nodes that are not in the file. They go under "NAME/parts".
  template <class Build>
  auto as_parts_of(const schema::Node& node, const Build& build) const {
    const auto scope = name_scope(reserved_names_.free_scope(node.name() + "/parts"));
    return build();
  }

  Pending with_inputs(const schema::Node& node) const {
    Pending pending{.node = node};
    Tensors guards;
    for (const std::string& input : node.inputs()) {
      const Edge edge(input);
      if (edge.is_control) {
        pending.controls.emplace_back(imported_.at(edge.node).operation);
      } else {
        pending.inputs.push_back(value_at(edge));
      }
      const Tensor& guard = edge.is_control ? imported_.at(edge.node).guard : pending.inputs.back().guard;
      if (guard.defined()) guards.push_back(guard);
    }
    if (!guards.empty() && node.op() != "Merge") pending.guard = as_parts_of(node, [&] { return all_guards(guards); });
    return pending;
  }

  Imported convert(Pending pending) {
    const schema::Node& node = pending.node;
    if (const auto fed = fed_outputs_.find(node.name()); fed != fed_outputs_.end())
      return add_fed(pending, fed->second);
    if (const auto text = text_of(pending)) return add_named(pending, {{.text = text, .guard = pending.guard}});

    const OpDef* op = equivalents_.at(node.op());
    if (op == nullptr && is_branch_op(node.op())) return add_branch_op(pending);

    const StoredCall call(node, tensors_of(pending), value_reader_, pending.guard);
    const Translation* translation = find_translation(node.op());
    const bool is_translated =
        op == nullptr || (translation != nullptr && translation->is_needed != nullptr && translation->is_needed(call));
    Imported imported = is_translated ? add_translated(pending, call, *translation) : add_as_it_is(pending, call, *op);
    call.require_attrs_read();
    return imported;
  }

  // The text that a node gives, if it is a string constant or passes one on.
  static std::shared_ptr<const std::string> text_of(const Pending& pending) {
    const schema::Node& node = pending.node;
    if (node.op() == "Identity" && pending.inputs.size() == 1) return pending.inputs[0].text;
    const schema::Value* value = node.op() == "Const" ? find_attr(node, "value") : nullptr;
    if (value == nullptr || value->tensor().type() != kStringCode) return nullptr;
    return std::make_shared<const std::string>(fmt::format("{}", fmt::join(value->tensor().texts(), " ")));
  }

  static Tensors tensors_of(const Pending& pending) {
    Tensors tensors;
    for (const Value& input : pending.inputs) {
      if (input.text) fail("its input {} is a string, which only an Assert can take", tensors.size());
      tensors.push_back(input.tensor);
    }
    return tensors;
  }

  static std::vector<Value> values_of(const Tensors& tensors, const Tensor& guard) {
    std::vector<Value> values;
    for (const Tensor& tensor : tensors) values.push_back({.tensor = tensor, .guard = guard});
    return values;
  }

  // Adds the operation that bears the node's name.
  Imported add_operation(const Pending& pending, std::string_view op, const Tensors& inputs, const Attrs& attrs = {}) {
    const auto control_scope = control_dependencies(pending.controls);
    const Tensors outputs = execute_op(op, inputs, attrs, {.name = pending.node.name()});
    return {.operation = outputs.empty() ? operation_named(pending.node) : outputs[0].op(),
            .outputs = values_of(outputs, pending.guard),
            .guard = pending.guard};
  }

  // If the graph has renamed the node, this gives an operation of another name.
  Operation operation_named(const schema::Node& node) const {
    try {
      return graph_.get_operation(node.name());
    } catch (const Error&) {
      return graph_.operations().back();
    }
  }

  // Gives the node's name to values that its parts have computed. Strings are no tensors, and leave just a NoOp.
  Imported add_named(const Pending& pending, std::vector<Value> values) {
    Tensors tensors;
    for (const Value& value : values) {
      if (value.tensor.defined()) tensors.push_back(value.tensor);
    }
    const char* op = tensors.size() == 1 ? "Identity" : "IdentityN";
    Imported imported = add_operation(pending, tensors.empty() ? "NoOp" : op, tensors);
    for (size_t i = 0; i < tensors.size(); ++i) values[i].tensor = imported.outputs[i].tensor;
    imported.outputs = std::move(values);
    return imported;
  }

  Imported add_fed(const Pending& pending, const std::vector<TensorSpec>& specs) {
    if (specs.size() == 1) {
      return add_operation(pending, "Placeholder", {}, {{"dtype", specs[0].dtype}, {"shape", specs[0].shape}});
    }
    Tensors placeholders;
    as_parts_of(pending.node, [&] {
      for (const TensorSpec& spec : specs) placeholders.push_back(placeholder(spec.dtype, spec.shape));
    });
    return add_named(pending, values_of(placeholders, {}));
  }

  Imported add_branch_op(Pending& pending) {
    const schema::Node& node = pending.node;
    const StoredCall call(node, {}, value_reader_);
    std::vector<Value> outputs;
    as_parts_of(node, [&] {
      if (node.op() == "Switch") {
        outputs = switch_outputs(pending.inputs, pending.guard);
      } else if (node.op() == "Merge") {
        outputs = merge_outputs(pending.inputs);
        pending.guard = outputs[0].guard;
      } else {
        pending.controls.emplace_back(assertion(pending.inputs, pending.guard, call.attr<int64_t>("summarize", 3)));
      }
    });
    call.require_attrs_read();
    return add_named(pending, outputs);
  }

  Imported add_translated(const Pending& pending, const StoredCall& call, const Translation& translation) {
    if (translation.num_inputs != Translation::kAnyNumber && translation.num_inputs != std::ssize(call.inputs())) {
      fail("{} takes {} inputs, but has {}", call.op(), translation.num_inputs, call.inputs().size());
    }
    const Tensors results = as_parts_of(pending.node, [&] { return translation.translate(call); });
    if (call.op() != "PlaceholderWithDefault") return add_named(pending, values_of(results, pending.guard));

    const std::optional<Attr> shape = shape_of_placeholder(pending.node, call);
    return add_operation(pending, "EnsureShape", results, {{"shape", shape.value_or(results[0].shape())}});
  }

  Imported add_as_it_is(const Pending& pending, const StoredCall& call, const OpDef& op) {
    Attrs attrs = call.attrs_for(op);
    if (call.op() == "Placeholder") {
      const std::optional<Attr> shape = shape_of_placeholder(pending.node, call);
      if (!shape) fail("the placeholder has no rank; give its shape in .input_shapes");
      attrs["shape"] = *shape;
    }
    return add_operation(pending, op.name(), call.inputs(), attrs);
  }

  // The shape that the options give, or else the one in the file, unless that has no rank.
  std::optional<Attr> shape_of_placeholder(const schema::Node& node, const StoredCall& call) {
    if (auto given = unused_shapes_.extract(node.name())) return given.mapped();
    return call.find("shape", AttrKind::shape);
  }

  void count_outputs(size_t count) {
    if (count > 0) extra_outputs_ += static_cast<int64_t>(count) - 1;
    if (extra_outputs_ > kMaxExtraOutputs) {
      fail("with it, the nodes pass the limit of {} outputs besides the first of each", kMaxExtraOutputs);
    }
  }

  // The first of the node's colocation partners that has been added already, or an empty handle.
  Operation colocation_of(const schema::Node& node) const {
    const schema::Value* partners = find_attr(node, kColocationAttr);
    if (partners == nullptr) return {};
    for (const std::string_view entry : partners->list().texts()) {
      const auto found = imported_.find(entry.substr(std::min(kColocationPrefix.size(), entry.size())));
      if (found != imported_.end()) return found->second.operation;
    }
    return {};
  }

  Graph graph_;
  std::map<std::string_view, const OpDef*> equivalents_;
  ReservedNames reserved_names_;
  std::map<std::string, Shape> unused_shapes_;  // The entries of `input_shapes` that no placeholder has taken yet.
  std::map<std::string_view, std::vector<TensorSpec>> fed_outputs_;
  std::map<std::string_view, Imported> imported_;
  int64_t extra_outputs_ = 0;
  ValueReader value_reader_;
};

bool is_placeholder_without_axes(const schema::Node& node) {
  const schema::Value* shape = node.op() == "Placeholder" ? find_attr(node, "shape") : nullptr;
  return shape != nullptr && !shape->shape().unknown_rank() && shape->shape().axes().empty();
}

// Older graphs wrote the shape of a scalar for any shape that was not fully known. This is for the end of an error.
std::string hint_for_old_scalars(const Nodes& nodes, int producer_version, const io::ImportOptions& options) {
  constexpr int kLastVersionWithoutPartialShapes = 21;
  if (producer_version > kLastVersionWithoutPartialShapes) return {};
  for (const schema::Node& node : nodes) {
    if (!is_placeholder_without_axes(node) || options.input_shapes.contains(node.name())) continue;
    return fmt::format(
        "; this old graph lists no shape for the placeholder {}, so unless that is a scalar, give one in .input_shapes",
        quote(node.name()));
  }
  return {};
}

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
    schema::Graph stored = graphdef::parse(path);
    graphdef::Nodes nodes = graphdef::select_nodes(stored, options);
    graphdef::inline_calls(nodes, stored.library());

    const Graph graph(GraphOptions{.producer_version = stored.versions().producer()});
    const auto scope = graph.as_default();
    graphdef::Importer importer(graph, nodes, options);
    for (const schema::Node* node : graphdef::in_dependency_order(nodes)) {
      with_context("the node " + quote(node->name()), [&] {
        try {
          importer.add(*node);
        } catch (const Error& error) {
          const std::string hint = graphdef::hint_for_old_scalars(nodes, stored.versions().producer(), options);
          if (hint.empty()) throw;
          fail("{}{}", error.what(), hint);
        }
      });
    }
    importer.require_options_used(options);
    return graph;
  });
}

}  // namespace tapeflow::io
