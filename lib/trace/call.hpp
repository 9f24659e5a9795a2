// The one op that runs a function: a conditional, a loop, a part to recompute, or the gradient of any of them.
#pragma once

#include <memory>
#include <string_view>

#include "lib/dispatch/context.hpp"
#include "lib/trace/graph_function.hpp"

namespace tapeflow {

using CallablePointer = std::shared_ptr<const Callable>;

/// Executes a Call op, whose results are like `outputs`.
Tensors call_op(CallablePointer function, const Tensors& inputs, const std::vector<TensorSpec>& outputs,
                std::string_view name);

/// Tells the tapes of a Call that ran eagerly by other means, with those effects, and gives its results.
Tensors record_call(CallablePointer function, const Tensors& inputs, const Tensors& outputs, EffectLog log);

/// The effects of a Call, from its last output.
const EffectLog& log_of(const Tensor& history);

}  // namespace tapeflow
