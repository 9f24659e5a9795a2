// Recovering the condition of a gradient that is connected in some runs only, such as one that passes through `cond`.
//
// Eager code that scales or clips gradients tests `connected()` first, and an optimizer skips the unconnected ones. In
// a graph that test is always true, and `dense()` gives a plain tensor with no condition. So the graph remembers the
// condition, and the optimizer looks it up here in order to skip the same updates as in eager mode.
#pragma once

#include "tapeflow/tensor.hpp"

namespace tapeflow {

/// If the symbolic `values` are a conditional gradient, or one that was scaled or clipped, gives that gradient's
/// condition. Otherwise gives an empty handle.
Tensor condition_behind(const Tensor& values);

}  // namespace tapeflow
