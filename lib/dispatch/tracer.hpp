// The interface through which dispatch and ops reach a graph, and the link from a symbolic tensor to its node.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "lib/core/errors/origin.hpp"
#include "lib/core/tensor_impl.hpp"
#include "tapeflow/extend/op_call.hpp"

namespace tapeflow {

/// A graph that is being built: a user's Graph, or the trace of a function, a branch or a loop body. Below, a
/// parameter named `symbolic` is a tensor of this graph.
class Tracer : public std::enable_shared_from_this<Tracer> {
 public:
  virtual ~Tracer() = default;

  /// Whether it is a Graph of the user's, rather than a trace.
  virtual bool is_user_graph() const { return true; }
  /// Whether it is the trace of a branch or loop body, or lies inside one.
  virtual bool in_body() const { return false; }

  /// Adds a node for a checked call, capturing the inputs that come from outside, and gives its outputs.
  virtual Tensors add_node(const OpCall& call, ListOf<Input> inputs, std::string_view name) = 0;

  /// Where in the user's program the tensor's node was made.
  virtual OriginPointer origin_of(const Tensor& symbolic) const = 0;

  /// Computes the tensor now, for a variable's initial value.
  virtual Tensor evaluate(const Tensor& symbolic) = 0;

  /// The values of an integer tensor, such as an axis, that decides which nodes are made. The graph is then valid only
  /// for those values. Throws if they cannot be known while the graph is built.
  virtual Tensor specialize(const Tensor& symbolic) = 0;

  /// Fills in the tensor's unknown extents from `shape`, and gives a handle with the merged shape.
  virtual Tensor narrow(const Tensor& symbolic, const Shape& shape) = 0;

  /// Makes the tensor's node wait for the last stateful node that was added before it.
  virtual void order_after_last_effect(const Tensor& symbolic) = 0;

  /// Is called for each Variable that is constructed while this graph is the current one.
  virtual void variable_created(const Tensor& handle) = 0;

  /// Notes that the symbolic `values` are a gradient which is connected only in runs where the bool `condition` holds.
  virtual void note_condition(const Tensor& values, const Tensor& condition) = 0;

  /// Notes that the traced code depends on some host state. The trace is reused only while `holds` returns true.
  virtual void guard(std::function<bool()> holds) = 0;

  /// The tensors that would be the same tensor as this one if the traced call ran eagerly, like the two parameters in
  /// `f(x, x)`. Once this is asked, the trace is reused only for calls whose arguments alias in the same way.
  virtual Tensors aliases_of(const Tensor& /*tensor*/) { return {}; }

  std::atomic<int> open_recorders{0};  // How many recorders, on all threads, were started in this graph and are open.
};

/// The payload of a symbolic tensor.
struct Symbol : Payload {
  Symbol(std::shared_ptr<Tracer> owner, int node_index, int output_index, Tensor known_value)
      : graph(std::move(owner)), node(node_index), output(output_index), known(std::move(known_value)) {}

  std::shared_ptr<Tracer> graph;
  int node;
  int output;
  Tensor known;  // Its values if the graph knows them already, or the concrete handle if it stands for a variable.
};

/// Null for a concrete tensor, and for the symbolic tensors without a graph that a plan uses to infer shapes.
inline const Symbol* symbol_of(const Tensor& tensor) {
  return impl(tensor).symbolic ? static_cast<const Symbol*>(impl(tensor).payload.get()) : nullptr;
}

/// A concrete tensor with the same values, or null if they are not known yet.
inline const Tensor* known_value(const Tensor& tensor) {
  if (impl(tensor).role != Role::value) return nullptr;
  if (!impl(tensor).symbolic) return &tensor;
  const Symbol* symbol = symbol_of(tensor);
  return symbol != nullptr && symbol->known.defined() ? &symbol->known : nullptr;
}

}  // namespace tapeflow
