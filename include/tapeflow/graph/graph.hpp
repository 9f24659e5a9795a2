// Building a graph of ops by hand, to run later in a Session, as in TensorFlow 1.
//
// For most programs `tf::function` is simpler. See docs/guide/graphs.md for examples.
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

/// A handle to a node of a Graph. It keeps the graph alive.
class Operation {
 public:
  /// Makes an empty handle. Functions that return a node in a graph return an empty handle when they run eagerly.
  Operation() = default;

  /// Whether the handle refers to a node.
  bool defined() const { return graph_ != nullptr; }
  /// The node's name, which is unique in its graph.
  std::string name() const;
  /// The name of the node's op, such as "MatMul".
  std::string type() const;
  /// The graph that the node belongs to.
  Graph graph() const;

  /// The node's inputs. An input that is a list of tensors counts as several.
  Tensors inputs() const;
  /// One of the node's inputs. Throws if the index is out of range.
  Tensor input(int index) const;
  /// The node's outputs. An output that is a list of tensors counts as several.
  Tensors outputs() const;
  /// One of the node's outputs. Throws if the index is out of range.
  Tensor output(int index = 0) const;
  /// The nodes that must run before it, though it takes no value from them.
  std::vector<Operation> control_inputs() const;

  /// The node's attributes, including those that are inferred from its inputs.
  Attrs attrs() const;
  /// One attribute. Throws if the node has none of that name.
  Attr attr(std::string_view name) const;

  /// The device that `tf::device` set for the node, or an empty string.
  std::string device() const;
  /// The node that `tf::colocate_with` set for it, or an empty handle.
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
  /// Converts from an Operation or a Tensor.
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
  /// Makes an empty list, or a list of the given nodes and tensors.
  Dependencies() = default;
  Dependencies(std::initializer_list<Dependency> items);
  Dependencies(const Operations& operations);
  Dependencies(const Tensors& tensors);
};

/// The options of a Graph.
struct GraphOptions {
  /// The GraphDef version, by default that of TensorFlow 2.19. Adding an op that was removed by this version throws.
  int producer_version = 2129;
};

/// A graph of ops. Nodes can be added but never removed. A Graph is a handle, so its copies refer to the same graph.
/// One thread at a time may build it, and any number may run it.
class Graph {
 public:
  /// Makes an empty graph.
  Graph() : Graph(GraphOptions{}) {}
  explicit Graph(const GraphOptions& options);

  /// While the guard lives, this thread's ops add nodes to the graph and return symbolic tensors.
  ScopeGuard as_default() const;

  /// Finds a tensor by its name, in the form `node:index`. Throws if there is none.
  Tensor get_tensor(std::string_view name) const;
  /// Finds a node by its name. Throws if there is none.
  Operation get_operation(std::string_view name) const;
  /// All nodes, in the order in which they were made; each comes after its inputs.
  Operations operations() const;

  /// The trainable Variables and RefVariables that were made while it was the default graph.
  Variables trainable_variables() const;
  /// The GraphDef version from its options.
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

/// Adds an input to the default graph: a tensor whose value is fed to each `Session::run` that needs it. A size of -1
/// accepts any size.
Tensor placeholder(DType dtype, const Shape& shape, const NameOptions& options = {});

/// While the guard lives, the names of the default graph's new nodes start with `name/`. It has no effect in eager
/// mode.
ScopeGuard name_scope(std::string_view name);

/// While the guard lives, the default graph's new nodes wait for the dependencies. Eager ops run in order anyway.
ScopeGuard control_dependencies(const Dependencies& dependencies);

/// Adds a node that does nothing but wait for the dependencies. Returns an empty handle if all of them ran eagerly.
Operation group(const Dependencies& dependencies, const NameOptions& options = {});

/// Calls `body`, and returns a node that waits for every assignment or other side effect that it added to the default
/// graph. In eager mode the effects have already happened, and the handle is empty.
Operation group_effects(const std::function<void()>& body, const NameOptions& options = {});

// The rest of this file is for programs and graphs that follow TensorFlow 1's graph model.

/// While the guard lives, new nodes are marked with this device. tapeflow runs every node on the CPU, but an exported
/// graph keeps the setting.
ScopeGuard device(std::string_view name);
/// While the guard lives, new nodes are marked as sharing the device of `node`. Like `device`, it matters only to an
/// exported graph.
ScopeGuard colocate_with(const Dependency& node);

/// TensorFlow 1's reference variable, for a Graph. Its tensor is an alias of its storage, and not a snapshot. A node
/// that uses the tensor reads the variable when that node runs, and so sees the assignments that are ordered before it.
/// It can be passed wherever a Variable can, and `value()` always returns that same tensor.
class RefVariable : public Variable {
 public:
  /// Makes an empty handle.
  RefVariable() = default;
  /// Makes a variable of the default graph. Throws in eager mode and in a trace.
  explicit RefVariable(const Operand& initial_value, const VariableOptions& options = {});
};

}  // namespace tapeflow
#pragma GCC visibility pop
