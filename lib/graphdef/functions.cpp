#include "lib/graphdef/functions.hpp"

#include <map>

#include "lib/graphdef/stored_call.hpp"
#include "lib/graphdef/values.hpp"
#include "lib/io/support/files.hpp"
#include "tapeflow/extend/registry.hpp"

namespace tapeflow::graphdef {
namespace {

using io::quote;

// Functions that call each other can make a small file stand for a graph of any size.
constexpr int kMaxCallDepth = 64;
constexpr size_t kMaxInlinedNodes = 1 << 18;
constexpr size_t kMaxInlinedBytes = size_t{1} << 28;

using Functions = std::map<std::string_view, const schema::Function*>;

// The function that a node calls, or null if it is no call. TensorFlow 1 writes the function's name as the op.
const schema::Function* callee_of(const schema::Node& node, const Functions& functions) {
  const bool is_call_op = node.op() == "PartitionedCall" || node.op() == "StatefulPartitionedCall";
  const schema::Value* attr = is_call_op ? find_attr(node, "f") : nullptr;
  const std::string& name = attr != nullptr ? attr->function().name() : node.op();
  const auto found = functions.find(name);
  if (found != functions.end()) return found->second;
  if (is_call_op) fail("the file has no function {}", quote(name));
  return nullptr;
}

// The position of a named output among those of a node. A list of tensors is always an op's last output.
int position_of_output(const schema::Node& node, std::string_view output, const Functions& functions) {
  std::vector<std::string_view> names;
  if (const auto callee = functions.find(node.op()); callee != functions.end()) {
    for (const auto& result : callee->second->signature().outputs()) names.emplace_back(result.name());
  } else if (const OpDef* op = find_equivalent(node.op())) {
    for (const ArgDef& result : op->signature().outputs) names.push_back(result.name);
  } else if (const Translation* translation = find_translation(node.op())) {
    return output == translation->second_output ? 1 : 0;
  }
  if (names.size() <= 1) return 0;

  const auto found = std::ranges::find(names, output);
  if (found == names.end()) fail("the node {} has no output {}", quote(node.name()), quote(output));
  return static_cast<int>(found - names.begin());
}

// One copy of a function's body. Its nodes are called "SCOPE/NAME", and its arguments "SCOPE_input_N".
class Body {
 public:
  Body(const schema::Function& function, const Functions& functions, std::string scope)
      : functions_(functions), scope_(std::move(scope)) {
    for (const auto& argument : function.signature().inputs()) arguments_.emplace(argument.name(), arguments_.size());
    for (const schema::Node& node : function.nodes()) nodes_.emplace(node.name(), &node);
  }

  std::string argument_name(size_t position) const { return fmt::format("{}_input_{}", scope_, position); }
  std::string node_name(std::string_view name) const { return fmt::format("{}/{}", scope_, name); }

  // Turns an input as a function writes it into one as a graph does.
  std::string edge(std::string_view input) const {
    const Edge parsed(input);
    const std::string mark = parsed.is_control ? "^" : "";
    if (const auto argument = arguments_.find(parsed.node); argument != arguments_.end()) {
      return mark + argument_name(argument->second);
    }
    if (parsed.is_control) return mark + node_name(parsed.node);

    const size_t colon = parsed.node.find(':');
    const auto source = nodes_.find(parsed.node.substr(0, colon));
    if (source == nodes_.end() || colon == std::string_view::npos) fail("the input {} does not exist", quote(input));
    const int64_t first = position_of_output(*source->second, parsed.node.substr(colon + 1), functions_);
    return fmt::format("{}:{}", node_name(source->first), first + parsed.output);
  }

 private:
  const Functions& functions_;
  std::string scope_;
  std::map<std::string_view, size_t> arguments_;
  std::map<std::string_view, const schema::Node*> nodes_;
};

class Inliner {
 public:
  Inliner(Nodes& nodes, const schema::Graph::Library& library)
      : nodes_(nodes), names_(nodes), first_inlined_(nodes.size()), depths_(nodes.size()) {
    for (const schema::Function& function : library.functions()) {
      functions_.emplace(function.signature().name(), &function);
    }
  }

  // The nodes of a body are appended, so the loop comes to the calls among them too.
  void run() {
    for (size_t position = 0; position < nodes_.size(); ++position) {
      schema::Node& node = nodes_[position];
      io::with_context("the node " + quote(node.name()), [&] {
        if (const schema::Function* callee = callee_of(node, functions_)) expand(node, *callee, depths_[position] + 1);
      });
    }
  }

 private:
  void expand(schema::Node& call, const schema::Function& function, int depth) {
    if (depth > kMaxCallDepth) fail("its calls pass the limit of {} levels", kMaxCallDepth);
    if (function.results_size() != function.signature().outputs_size()) {
      fail("its function has {} outputs, and {} results", function.signature().outputs_size(), function.results_size());
    }
    const std::string scope = names_.free_scope(call.name() + "/body");
    const Body body(function, functions_, scope);
    add_arguments(call, function, body, scope, depth);

    // Whatever the call waits for, every node of the body waits for, if only through its inputs.
    for (schema::Node node : function.nodes()) {
      node.set_name(body.node_name(node.name()));
      if (node.device().empty()) node.set_device(call.device());
      for (std::string& input : *node.mutable_inputs()) input = body.edge(input);
      if (node.inputs().empty()) node.add_inputs("^" + scope);
      append(std::move(node), depth);
    }

    call.clear_inputs();
    call.clear_attrs();
    call.set_op(function.signature().outputs().empty() ? "NoOp" : "IdentityN");
    std::map<std::string_view, std::string_view> results;
    for (const auto& result : function.results()) results.emplace(result.name(), result.source());
    for (const auto& output : function.signature().outputs()) call.add_inputs(body.edge(results[output.name()]));
    for (const auto& effect : function.effects()) call.add_inputs("^" + body.node_name(effect.source()));
    count_bytes(call.ByteSizeLong() + function.signature().ByteSizeLong());
  }

  // Adds an Identity for each argument, and a NoOp, called `scope`, that waits for them all.
  void add_arguments(const schema::Node& call, const schema::Function& function, const Body& body,
                     const std::string& scope, int depth) {
    schema::Node controls = new_node(scope + "_controls", "NoOp");
    schema::Node start = new_node(scope, "NoOp");
    start.add_inputs("^" + controls.name());
    int count = 0;
    for (const std::string& input : call.inputs()) {
      if (Edge(input).is_control) {
        controls.add_inputs(input);
        continue;
      }
      schema::Node argument = new_node(body.argument_name(count++), "Identity");
      argument.add_inputs(input);
      argument.add_inputs("^" + controls.name());
      start.add_inputs("^" + argument.name());
      append(std::move(argument), depth);
    }
    if (count != function.signature().inputs_size()) {
      fail("it has {} inputs, and its function takes {}", count, function.signature().inputs_size());
    }
    append(std::move(controls), depth);
    append(std::move(start), depth);
  }

  static schema::Node new_node(const std::string& name, const std::string& op) {
    schema::Node node;
    node.set_name(name);
    node.set_op(op);
    return node;
  }

  void append(schema::Node node, int depth) {
    if (nodes_.size() - first_inlined_ == kMaxInlinedNodes) {
      fail("with it, the inlined functions pass the limit of {} nodes", kMaxInlinedNodes);
    }
    count_bytes(node.ByteSizeLong());
    names_.add(node.name());
    nodes_.push_back(std::move(node));
    depths_.push_back(depth);
  }

  void count_bytes(size_t bytes) {
    bytes_ += bytes;
    if (bytes_ > kMaxInlinedBytes) fail("with it, the inlined functions pass the limit of {} bytes", kMaxInlinedBytes);
  }

  Nodes& nodes_;
  Functions functions_;
  ReservedNames names_;
  size_t first_inlined_;
  std::vector<int> depths_;  // For each node, how many calls it is inside.
  size_t bytes_ = 0;
};

}  // namespace

void inline_calls(Nodes& nodes, const schema::Graph::Library& library) { Inliner(nodes, library).run(); }

}  // namespace tapeflow::graphdef
