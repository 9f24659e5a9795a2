// One op in a graph. Nodes refer to each other by index, so freeing a graph never recurses.
#pragma once

#include <string>
#include <vector>

#include "lib/core/errors/origin.hpp"
#include "lib/core/tensor_impl.hpp"
#include "lib/graph/first_generation/placement.hpp"
#include "tapeflow/extend/op_def.hpp"

namespace tapeflow {

/// One output of one node.
struct Endpoint {
  int node = 0;
  int output = 0;
  friend auto operator<=>(const Endpoint&, const Endpoint&) = default;
};

struct NodeOutput {
  TensorSpec spec;
  uint64_t id = 0;  // Every Tensor for this output has this id, because tapes tell tensors apart by id.
  Role role = Role::value;
  Tensor known = {};  // Its values if they are known already, or the concrete handle if it stands for a variable.
};

struct Node {
  const OpDef* op = nullptr;
  std::string name = {};
  std::vector<Endpoint> inputs = {};
  std::vector<int> control_inputs = {};
  std::vector<Attr> attrs = {};
  std::vector<NodeOutput> outputs = {};
  Placement placement = {};
  bool has_effects = false;  // Whether its op is stateful, or runs a function that has stateful ops.
  bool backward = false;     // Whether it was made in a backward pass.
  bool hidden = false;       // Whether it was traced under `stop_recording`, so that tapes must not see its replay.
  OriginPointer origin = {};
  // The inputs, such as a computed shape, whose values the shape rule asked for and the graph does not know.
  std::vector<int> shaping_inputs = {};

  /// Whether it only stands for a concrete tensor or a variable, which is the `known` of its one output.
  bool is_source() const { return inputs.empty() && outputs.size() == 1 && outputs[0].known.defined(); }
  /// Whether it must run even if nothing uses its outputs.
  bool changes_state() const { return has_effects && !op->has(Trait::read_only); }
  /// Whether the op needs the value of a variable that arrives at this input, rather than the variable itself.
  bool reads_value_at(int input) const;
};

/// An op with no inputs and one output, whose dtype and shape are its attributes.
constexpr OpDef source_op(std::string_view name, std::string_view output, ArgRole role) {
  return OpDef(name)
      .output(output, "dtype", role)
      .type("dtype", kAnyType)
      .attr("shape", AttrKind::shape)
      .trait(Trait::no_derivative)
      .shape([](const OpCall& call) { return call.attr<Shape>("shape"); });
}

/// A value that is fed to a run, or a parameter of a trace.
extern const OpDef kPlaceholder;
/// Does nothing, and exists for its control inputs.
extern const OpDef kNoOp;
/// Stands for a variable's handle.
extern const OpDef kVarHandle;

}  // namespace tapeflow
