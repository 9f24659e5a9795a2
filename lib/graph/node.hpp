// One op in a graph. Nodes refer to each other by position, so freeing a graph never recurses.
#pragma once

#include <string>
#include <vector>

#include "lib/core/errors/origin.hpp"
#include "lib/core/tensor_impl.hpp"
#include "tapeflow/extend/op_def.hpp"

namespace tapeflow {

struct Endpoint {
  int node = 0;
  int output = 0;
  friend auto operator<=>(const Endpoint&, const Endpoint&) = default;
};

struct NodeOutput {
  TensorSpec spec;
  uint64_t id = 0;  // Shared by all handles to it, since tapes go by id.
  Role role = Role::value;
  Tensor known = {};  // Its values if they are known already, or a variable's handle.
};

struct Node {
  const OpDef* op = nullptr;
  std::string name = {};
  std::vector<Endpoint> inputs = {};
  std::vector<int> control_inputs = {};
  std::vector<Attr> attrs = {};
  std::vector<NodeOutput> outputs = {};
  std::string device = {};
  int colocated_with = -1;
  bool has_effects = false;
  bool backward = false;
  bool hidden = false;  // It was made under stop_recording, so tapes must not see its replay either.
  OriginPointer origin = {};

  /// Whether it stands for a concrete tensor or a variable: the `known` of its one output.
  bool is_source() const { return inputs.empty() && outputs.size() == 1 && outputs[0].known.defined(); }
  /// Whether it must run even if nothing uses its outputs.
  bool changes_state() const { return has_effects && !op->has(Trait::read_only); }
  /// Whether a variable that arrives at this input is to be read first, rather than handed over.
  bool reads_value_at(int input) const;
};

/// The ops of the nodes that have no inputs, besides Const.
extern const OpDef kPlaceholder;
extern const OpDef kNoOp;
extern const OpDef kVarHandle;
extern const OpDef kVariableV2;

}  // namespace tapeflow
