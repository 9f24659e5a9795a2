// Call, the op that runs C++ code which a graph cannot see into: a function to recompute, its gradient, or a side
// effect such as taking a lock.
//
// Its last output is its history: an empty tensor that carries the EffectLog of the run to the op's gradient rule.
#pragma once

#include <memory>
#include <string_view>

#include "lib/dispatch/context.hpp"
#include "lib/trace/graph_function.hpp"

namespace tapeflow {

/// Executes a Call, and gives its results without the history. `outputs` has their dtypes and shapes.
Tensors call_op(CallablePointer function, const Tensors& inputs, const std::vector<TensorSpec>& outputs,
                std::string_view name);

/// For a function that has already run eagerly, giving `outputs` and `log`: tells the recorders that a Call did that,
/// and gives the results of that Call.
Tensors record_call(CallablePointer function, const Tensors& inputs, const Tensors& outputs, EffectLog log);

bool is_call_op(const OpDef& op);

/// The log that a Call's last output carries.
const EffectLog& log_of(const Tensor& history);

}  // namespace tapeflow
