// Finding what a function's results depend on besides its arguments.
#pragma once

#include "lib/trace/graph_function.hpp"

namespace tapeflow {

struct ObservedCall {
  Tensors results;
  /// The tensors and variables, neither arguments nor made by its ops, to which a gradient could pass from a result.
  Tensors outside;
};

/// What a tensor counts as if another thread computed it from the function's own tensors.
enum class WorkOfOtherThreads { outside, own };

/// Calls `body` on copies of the arguments, so that a capture of one of them counts as outside.
ObservedCall observe_call(const TensorFunction& body, const Tensors& arguments,
                          WorkOfOtherThreads other_threads = WorkOfOtherThreads::outside);

}  // namespace tapeflow
