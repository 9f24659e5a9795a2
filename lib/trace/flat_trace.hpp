// A trace as plain data, for the optional libraries that write it in another format. It has only what the results and
// the effects need. Calls are inlined, constants are folded, and the ops that exist only for gradients are gone.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "tapeflow/extend/op_def.hpp"
#include "tapeflow/variable.hpp"

namespace tapeflow {

struct FlatTrace {
  /// A position in `values`. A block can use the values of the blocks around it.
  using Id = int;

  struct Value {
    DType dtype;
    Shape shape;
    Tensor constant = {};    // Its elements, if they are known.
    Variable variable = {};  // The variable whose value it is, if any.
    bool is_state = false;   // Whether that variable is no weight, unlike one that is only frozen.
    int uses = 0;
  };

  struct Block;

  /// The positions of a loop's inputs.
  enum : uint8_t { kCount, kCondition, kFirstCarry };

  /// Most steps are an op with its attributes as `execute` takes them. The other two kinds have blocks:
  ///
  ///   A branch takes a predicate, and gives the results of its first block if that is true, or else of its second.
  ///
  ///   A loop takes:    count,      condition, carries, sequences
  ///   its block takes:                        carries, slices
  ///   its block gives:             condition, carries, outputs
  ///   the loop gives:  iterations,            carries, stacks
  struct Step {
    enum class Kind { op, branch, loop };

    Kind kind = Kind::op;
    const OpDef* op = nullptr;
    std::vector<Attr> attrs = {};
    std::vector<Id> inputs = {};
    std::vector<Id> outputs = {};
    std::vector<Block> blocks = {};
    size_t num_carries = 0;
    bool reverse = false;              // Whether a loop goes from the last slice to the first.
    std::vector<bool> is_padded = {};  // For each stack, whether its slices may differ in shape. They then get zeros.
  };

  struct Block {
    std::vector<Id> parameters;
    std::vector<Step> steps;
    std::vector<Id> results;
  };

  std::vector<Value> values;
  Block main;
};

#pragma GCC visibility push(default)

/// Traces `function` for such inputs, whose extents may be unknown. `caller` is for errors.
FlatTrace flat_trace(std::string_view caller, const std::function<Tensors(const Tensors&)>& function,
                     const std::vector<TensorSpec>& inputs);

#pragma GCC visibility pop

}  // namespace tapeflow
