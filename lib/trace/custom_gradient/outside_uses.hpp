// Finding what a function's results depend on besides its arguments.
#pragma once

#include "lib/trace/graph_function.hpp"

namespace tapeflow {

struct ObservedRun {
  Tensors results;
  /// The tensors and variables to which a gradient could pass from a result, other than the function's arguments and
  /// the tensors that it made itself.
  Tensors outside;
};

/// How to count a tensor that another thread computed from the function's own tensors.
enum class WorkOfOtherThreads { outside, own };

/// Runs `body` on copies of the arguments, so that if it has also captured one of them, that use counts as outside.
ObservedRun observe_run(const TensorFunction& body, const Tensors& arguments,
                        WorkOfOtherThreads other_threads = WorkOfOtherThreads::outside);

}  // namespace tapeflow
