// Building a graph of ops, to run later in a Session.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tapeflow/extend/attr.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/scope_guard.hpp"
#include "tapeflow/variable.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

class Graph;

namespace detail {
class GraphImpl;
}

/// A handle to a node, which keeps its graph alive.
class Operation {
 public:
  /// An empty handle. Functions that give a node in a graph give an empty handle when they run eagerly.
  Operation() = default;

  /// Whether the handle refers to a node.
  bool defined() const { return graph_ != nullptr; }
  /// Its name, which is unique in its graph, and the name of its op.
  std::string name() const;
  std::string type() const;
  /// Its graph.
  Graph graph() const;

  /// Its inputs and outputs, with lists flattened.
  Tensors inputs() const;
  Tensor input(int index) const;
  Tensors outputs() const;
  Tensor output(int index = 0) const;
  /// The nodes that must run before it, though it takes no value from them.
  std::vector<Operation> control_inputs() const;

  /// Its attributes, inferred ones included.
  Attrs attrs() const;
  Attr attr(std::string_view name) const;

  /// What `tf::device` and `tf::colocate_with` set for it. Without them, an empty string and an empty handle.
  std::string device() const;
  Operation colocated_with() const;

  /// Whether both are the same node.
  bool operator==(const Operation&) const = default;

 private:
  friend struct GraphAccess;

  std::shared_ptr<detail::GraphImpl> graph_;
  int node_ = 0;
};

/// A list of nodes.
using Operations = std::vector<Operation>;

/// A node to wait for or to run: an Operation, or the node that computes a Tensor. A concrete tensor and an empty
/// Operation stand for work that has run eagerly, so there is nothing to wait for.
class Dependency {
 public:
  /// From an Operation or a Tensor.
  Dependency(Operation operation) : operation_(std::move(operation)) {}
  Dependency(const Tensor& tensor) : operation_(tensor.is_symbolic() ? tensor.op() : Operation()) {}

  /// The node, or an empty handle if there is nothing to wait for.
  Operation operation() const { return operation_; }

 private:
  Operation operation_;
};

/// A list of dependencies: `{train, loss}`, an `Operations` or a `Tensors`.
class Dependencies : public std::vector<Dependency> {
 public:
  /// An empty list, or a list of the given nodes and tensors.
  Dependencies() = default;
  Dependencies(std::initializer_list<Dependency> items);
  Dependencies(const Operations& operations);
  Dependencies(const Tensors& tensors);
};

/// The options of a Graph.
struct GraphOptions {
  int producer_version = 2129;  ///< TensorFlow 2.19's. An op that was removed by this version is refused.
};

/// A shared handle to a graph, which only ever grows. One thread at a time may build it; any number may run it.
class Graph {
 public:
  /// A new, empty graph.
  Graph() : Graph(GraphOptions{}) {}
  explicit Graph(const GraphOptions& options);

  /// Makes this thread's ops add nodes to the graph while the guard lives.
  ScopeGuard as_default() const;

  /// Finds a tensor by `node:index`, or a node by its name. Throws if there is none.
  Tensor get_tensor(std::string_view name) const;
  Operation get_operation(std::string_view name) const;
  /// All nodes, in the order in which they were made; each comes after its inputs.
  Operations operations() const;

  /// The trainable Variables and RefVariables that were made while it was the default graph.
  Variables trainable_variables() const;
  /// The version that it was made with.
  int producer_version() const;

  /// The graph in Graphviz's DOT language, with name scopes as clusters and shapes on the edges.
  std::string to_dot() const;

  /// Whether both are the same graph.
  bool operator==(const Graph&) const = default;

 private:
  friend struct GraphAccess;
  explicit Graph(std::shared_ptr<detail::GraphImpl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<detail::GraphImpl> impl_;
};

/// The graph, or the trace, to which this thread's ops are added. Throws in eager mode.
Graph get_default_graph();

/// A tensor that each run must feed. An extent of -1 takes any size.
Tensor placeholder(DType dtype, const Shape& shape, const NameOptions& options = {});

/// Puts `name/` before the names of the default graph's new nodes. Eagerly there are no nodes to name.
ScopeGuard name_scope(std::string_view name);

/// Makes the default graph's new nodes wait for the dependencies. Eager ops run in order anyway.
ScopeGuard control_dependencies(const Dependencies& dependencies);

/// A node that does nothing but wait for the dependencies. Gives an empty handle if all of them ran eagerly.
Operation group(const Dependencies& dependencies, const NameOptions& options = {});

/// Calls `body`, and gives a node that waits for every assignment or other effect that it added to the default graph.
/// Eagerly the effects have happened, and the handle is empty.
Operation group_effects(const std::function<void()>& body, const NameOptions& options = {});

// The rest of this file is for programs and graphs that follow TensorFlow 1's graph model.

/// Sets the device of new nodes, or a node whose device they share. This library runs every node on the CPU, but an
/// exported graph keeps these settings.
ScopeGuard device(std::string_view name);
ScopeGuard colocate_with(const Dependency& node);

/// A variable of a Graph whose tensor is an alias of its storage, and not a snapshot. A node that uses the tensor reads
/// the variable when that node runs, and so sees the assignments that are ordered before it. It can be passed wherever
/// a Variable can, and `value()` always gives that same tensor.
class RefVariable : public Variable {
 public:
  /// An empty handle.
  RefVariable() = default;
  /// A new variable of the default graph. Throws eagerly and in a trace.
  explicit RefVariable(const Operand& initial_value, const VariableOptions& options = {});
};

}  // namespace tapeflow
#pragma GCC visibility pop
