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
  /// An empty handle, which is what a call that ran eagerly gives in place of a node.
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

  /// What `tf::device` and `tf::colocate_with` noted on it; an empty string and an empty handle if nothing.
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

/// A node to wait for or to run: an Operation, or the one that gives a Tensor. What has run eagerly counts as done.
class Dependency {
 public:
  /// From either.
  Dependency(Operation operation) : operation_(std::move(operation)) {}
  Dependency(const Tensor& tensor) : operation_(tensor.is_symbolic() ? tensor.op() : Operation()) {}

  /// The node, or an empty handle if there is nothing to wait for.
  Operation operation() const { return operation_; }

 private:
  Operation operation_;
};

/// A list of them: `{train, loss}`, an `Operations` or a `Tensors`.
class Dependencies : public std::vector<Dependency> {
 public:
  /// From nothing, or from any of those.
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

  /// The trainable variables of both kinds that were made under it.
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

/// Makes the default graph's new nodes wait for these. Eager ops run in order anyway.
ScopeGuard control_dependencies(const Dependencies& dependencies);

/// Notes a device, or a node whose device to share, on new nodes. Here all run on the CPU; an exported graph keeps
/// them.
ScopeGuard device(std::string_view name);
ScopeGuard colocate_with(const Dependency& node);

/// A node that does nothing but wait for these. Gives an empty handle if all of them ran eagerly.
Operation group(const Dependencies& dependencies, const NameOptions& options = {});

/// Calls `body`, and gives a node that waits for every assignment or other effect that it added to the default graph.
/// Eagerly the effects have happened, and the handle is empty.
Operation group_effects(const std::function<void()>& body, const NameOptions& options = {});

/// A variable of a Graph whose tensor aliases its storage: a node reads it when that node runs, and so sees the
/// assignments ordered before it. It goes wherever a Variable does, and `value()` is always that one tensor.
class RefVariable : public Variable {
 public:
  /// An empty handle.
  RefVariable() = default;
  /// A new variable of the default graph. Throws eagerly and in a trace.
  explicit RefVariable(const Operand& initial_value, const VariableOptions& options = {});
};

}  // namespace tapeflow
#pragma GCC visibility pop
