// The nodes behind a Graph, a traced function, or a branch or loop body.
#pragma once

#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <unordered_map>
#include <unordered_set>

#include "lib/dispatch/lineage.hpp"
#include "lib/dispatch/tracer.hpp"
#include "lib/graph/node.hpp"
#include "lib/graph/unique_names.hpp"
#include "tapeflow/graph/graph.hpp"

namespace tapeflow {
namespace detail {

/// A list of nodes, each of which comes after its inputs. A Graph refers to one, and TraceGraph derives from it.
class GraphImpl : public Tracer {
 public:
  /// What new nodes are given by the scopes that are open, such as `name_scope` and `control_dependencies`.
  struct Settings {
    std::string scope = {};
    std::vector<int> control_inputs = {};
    Placement placement = {};
  };

  /// A guard in the user's hands that has changed one of the settings.
  struct OpenScope {
    const void* setting;  // The address of that member of `settings`.
    std::function<void()> restore;
  };

  explicit GraphImpl(int version) : producer_version(version) {}

  Tensors add_node(const OpCall& call, ListOf<Input> inputs, std::string_view name) override;
  OriginPointer origin_of(const Tensor& symbolic) const override;
  Tensor evaluate(const Tensor& symbolic) override;
  Tensor specialize(const Tensor& symbolic) override;
  Tensor narrow(const Tensor& symbolic, const Shape& shape) override;
  void order_after_last_effect(const Tensor& symbolic) override;
  void variable_created(const Tensor& handle) override;
  void note_condition(const Tensor& values, const Tensor& condition) override;
  // A Graph is never built again, so it keeps whatever host state it was built with.
  void guard(std::function<bool()> /*holds*/) override {}

  /// Throws if it is a trace that has ended.
  virtual void require_open() const {}

  /// Whether its plans are compiled. A graph that takes in the nodes of a compiled function is compiled as a whole.
  bool is_compiled() const { return is_compiled_; }
  virtual void request_compilation() { is_compiled_ = true; }

  int size() const { return static_cast<int>(nodes_.size()); }
  const Node& node(int index) const { return nodes_[index]; }
  const NodeOutput& output(Endpoint at) const { return nodes_[at.node].outputs[at.output]; }
  std::optional<int> find_node(std::string_view name) const;

  /// Whether `specialize` has relied on this node's values. Later nodes would be wrong if it were fed other values.
  bool is_specialized(int node) const { return specialized_nodes_.contains(node); }

  /// A new Tensor for a node's output.
  Tensor tensor(Endpoint at);
  /// Where a tensor is in this graph, if it is the graph's own or was captured.
  std::optional<Endpoint> find(const Tensor& tensor) const;
  /// Like `find`, but captures the tensor if it is not here yet. A new constant is named `scope/name`.
  Endpoint capture(const Tensor& tensor, std::string_view scope, std::string_view name);

  /// Adds a node of `op` that stands for a new variable, and adds the variable to those that `variables` lists.
  Endpoint add_variable(const OpDef& op, const Tensor& handle, Role role);
  Variables variables();

  const int producer_version;
  Settings settings;
  std::list<OpenScope> open_scopes;  // Oldest first.
  UniqueNames names;
  std::map<Endpoint, Endpoint> gradient_conditions;  // The condition of each gradient given to `note_condition`.

 protected:
  /// Adds a node for a tensor from outside, when it is first captured. A Graph takes concrete tensors only.
  virtual Endpoint import(const Tensor& tensor, std::string_view scope, std::string_view name);
  /// Whether an op that is added now would be hidden from the tapes that are open around the trace.
  virtual bool is_hidden() const { return false; }

  /// Adds a node with no inputs and one output. `known` is that output's values or variable handle, if it has any.
  Endpoint add_source(const OpDef& op, std::string name, const TensorSpec& spec, Role role, Tensor known);
  /// Turns a node that has no inputs into a Const.
  void replace_by_constant(int node, const Tensor& value);

 private:
  int append(Node node);
  std::vector<Endpoint> capture_inputs(const Node& node, ListOf<Input> inputs);
  void refuse_work_of_other_thread(const Tensor& tensor, std::string_view scope) const;

  std::thread::id thread_ = std::this_thread::get_id();
  uint64_t opened_at_ = advance_tape_clock();
  std::deque<Node> nodes_;  // A deque, so that references to nodes and to their names stay valid as it grows.
  std::unordered_map<std::string_view, int> nodes_by_name_;
  std::unordered_map<uint64_t, Endpoint> captured_;  // By the id of the outside tensor.
  std::vector<Endpoint> variables_;
  std::unordered_set<int> specialized_nodes_;
  bool is_compiled_ = false;
};

}  // namespace detail

using detail::GraphImpl;

/// Converts between the public handles and what they refer to.
struct GraphAccess {
  static Graph graph(GraphImpl& impl) { return Graph(shared(impl)); }
  static GraphImpl& impl(const Graph& graph);
  static Operation operation(GraphImpl& graph, int node);
  static GraphImpl& graph_of(const Operation& operation);
  static int node_of(const Operation& operation) { return operation.node_; }
  static std::shared_ptr<GraphImpl> shared(GraphImpl& graph) {
    return std::static_pointer_cast<GraphImpl>(graph.shared_from_this());
  }
};

/// Throws if the operation is an empty handle.
const Node& node_behind(const Operation& operation);

/// The graph that gets this thread's ops, or null in eager mode.
GraphImpl* current_graph();

/// The graph of a symbolic tensor, and its place there.
GraphImpl& graph_of(const Tensor& symbolic);
Endpoint endpoint_of(const Tensor& symbolic);

}  // namespace tapeflow
