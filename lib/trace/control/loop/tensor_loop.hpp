// The general way to run a Loop, on whole tensors. It serves bodies that assign or print, and shapes that change.
#pragma once

#include "lib/trace/control/loop/loop.hpp"

namespace tapeflow {

struct TensorLoop {
  const Loop& loop;
  Flags needed_inputs;
  Flags fetches;                        // Those that `body` gives.
  TensorFunction body;                  // It takes all the body's feeds. Those that it does not need may be any tensor.
  TensorFunction condition;             // Empty if the loop has none.
  std::vector<TensorSpec> fetch_specs;  // Of all fetches. They give the shapes of the stacks of no iterations.

  /// Returns the used outputs.
  Tensors run(const Tensors& inputs, const Flags& used_outputs) const;
};

}  // namespace tapeflow
