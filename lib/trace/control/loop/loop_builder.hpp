// Making a Loop from C++ functions.
#pragma once

#include <string_view>

#include "lib/graph/control_function.hpp"
#include "lib/trace/graph_function.hpp"

namespace tapeflow {

/// A loop as its caller describes it. loop.hpp explains the terms.
struct LoopCall {
  std::string_view caller;  // The function that the user called, for errors.
  Tensor count;             // An int64 scalar. With a condition, it is the most iterations.
  Tensors carries = {};
  Tensors sequences = {};
  TensorFunction body = {};       // From the carries and the slices to the carries and the outputs.
  TensorFunction condition = {};  // From the carries to one bool. Without it, only the count ends the loop.
  bool reverse = false;
  Shapes shape_invariants = {};  // If given, a carry may change its extents where these have -1.
  Flags is_padded = {};          // If given, for each output, whether its shape may differ between iterations.
  bool recompute = false;        // As in ScanOptions.
};

struct LoopResult {
  Tensor iterations;
  Tensors carries;
  Tensors stacks;
};

/// The specs of the arguments of the condition, and of the body.
std::vector<TensorSpec> carry_specs(const LoopCall& call);
std::vector<TensorSpec> body_specs(const LoopCall& call);

/// Traces the functions once, hoists what does not change, and executes the Loop.
LoopResult run_loop(const LoopCall& call);

/// The same without hoisting or recomputation, for a body that has been through that already.
LoopResult run_plain_loop(const LoopCall& call);

}  // namespace tapeflow
