// What dispatch needs from a graph.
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

class Tracer : public std::enable_shared_from_this<Tracer> {
 public:
  virtual ~Tracer() = default;

  /// Whether it is a Graph of the user's, rather than a trace.
  virtual bool is_graph() const { return true; }
  /// Whether it is the trace of a branch or loop body, or lies inside one.
  virtual bool in_body() const { return false; }

  /// Adds a node for a checked call, capturing the inputs that come from outside, and gives its outputs.
  virtual Tensors add_node(const OpCall& call, ListOf<Input> inputs, std::string_view name) = 0;

  /// Where the node of one of its tensors was made.
  virtual OriginPointer origin_of(const Tensor& symbolic) const = 0;

  /// Computes one of its tensors now, for a variable's initial value.
  virtual Tensor evaluate(const Tensor& symbolic) = 0;

  /// The value of an integer tensor on which the structure of the graph depends. A trace is then good for it alone.
  virtual Tensor specialize(const Tensor& symbolic) = 0;

  /// One of its tensors with what `shape` adds to the knowledge of its extents.
  virtual Tensor narrow(const Tensor& symbolic, const Shape& shape) = 0;

  /// Makes the node of `symbolic` wait for the stateful node added before it.
  virtual void order_after_last_effect(const Tensor& symbolic) = 0;

  virtual void variable_created(const Tensor& handle) = 0;

  /// Notes that one of its tensors is a gradient which is connected only when the bool `condition` holds.
  virtual void note_condition(const Tensor& values, const Tensor& condition) = 0;

  /// Notes host state that was read while tracing: the trace is used only while `holds` does.
  virtual void guard(std::function<bool()> holds) = 0;

  /// The other tensors of the trace that are this very tensor in the eager call, like both arguments of `f(x, x)`.
  /// Once this is asked, the trace is used only for calls whose arguments coincide in the same way.
  virtual Tensors aliases_of(const Tensor& /*tensor*/) { return {}; }

  std::atomic<int> open_recorders{0};  // Those of all threads that listen to this graph.
};

/// The payload of a symbolic tensor.
struct Symbol : Payload {
  Symbol(std::shared_ptr<Tracer> owner, int node_index, int output_index, Tensor known_value)
      : graph(std::move(owner)), node(node_index), output(output_index), known(std::move(known_value)) {}

  std::shared_ptr<Tracer> graph;
  int node;
  int output;
  Tensor known;  // The values if the graph knows them already; for a RefVariable's tensor, its handle.
};

/// Null for a concrete tensor, and for the stand-ins with which a plan infers shapes.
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
