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
#include "lib/graph/names.hpp"
#include "lib/graph/node.hpp"
#include "tapeflow/graph/graph.hpp"

namespace tapeflow {
namespace detail {

class GraphImpl : public Tracer {
 public:
  /// What the open scopes say about new nodes.
  struct Settings {
    std::string scope = {};
    std::vector<int> control_inputs = {};
    std::string device = {};
    int colocated_with = -1;
  };

  /// A guard that has changed one of the settings.
  struct OpenScope {
    const void* setting;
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
  void guard(std::function<bool()> /*holds*/) override {}  // A Graph is built once, as the host's state then is.

  /// Throws if it is a trace that has ended.
  virtual void require_open() const {}

  int size() const { return static_cast<int>(nodes_.size()); }
  const Node& node(int index) const { return nodes_[index]; }
  const NodeOutput& output(Endpoint at) const { return nodes_[at.node].outputs[at.output]; }
  std::optional<int> find_node(std::string_view name) const;

  /// Whether later nodes were chosen by this one's values, so that feeding it others would go unnoticed.
  bool is_built_in(int node) const { return built_in_.contains(node); }

  /// A new handle to a node's output.
  Tensor tensor(Endpoint at);
  /// Where a tensor is in this graph, if it is its own or was captured.
  std::optional<Endpoint> find(const Tensor& tensor) const;
  /// The same, capturing it under that name if need be.
  Endpoint capture(const Tensor& tensor, std::string_view scope, std::string_view name);

  /// Adds a variable's node, and the variable to the collection.
  Endpoint add_variable(const Tensor& handle, Role role);
  Variables variables();

  const int producer_version;
  Settings settings;
  std::list<OpenScope> open_scopes;  // Oldest first.
  Names names;
  std::map<Endpoint, Endpoint> gradient_conditions;  // From `note_condition`.

 protected:
  /// Adds a node for a tensor from outside. A Graph takes concrete ones only.
  virtual Endpoint import(const Tensor& tensor, std::string_view scope, std::string_view name);
  /// Whether an op that is added now would be hidden from the tapes outside.
  virtual bool is_hidden() const { return false; }

  /// Adds a node with no inputs and one output like `like`, which holds its values or handle if `known` is given.
  Endpoint add_source(const OpDef& op, std::string name, const TensorSpec& like, Role role, Tensor known);
  /// Makes a node that has no inputs a Const.
  void replace_by_constant(int node, const Tensor& value);

 private:
  int append(Node node);
  void refuse_work_of_other_thread(const Tensor& tensor, std::string_view scope) const;

  std::thread::id thread_ = std::this_thread::get_id();
  uint64_t opened_at_ = advance_tape_clock();
  std::deque<Node> nodes_;
  std::unordered_map<std::string_view, int> nodes_by_name_;
  std::unordered_map<uint64_t, Endpoint> captured_;
  std::vector<Endpoint> variables_;
  std::unordered_set<int> built_in_;
};

}  // namespace detail

using detail::GraphImpl;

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

/// The graph of this thread's mode, or null.
GraphImpl* current_graph();

/// The graph of a symbolic tensor, and its place there.
GraphImpl& graph_of(const Tensor& symbolic);
Endpoint endpoint_of(const Tensor& symbolic);

}  // namespace tapeflow
