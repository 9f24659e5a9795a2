// Gradients that are connected in some runs only, after the user has taken their values with `dense()`.
//
// Eager code scales a gradient if it is connected, and an optimizer skips it otherwise. In a graph the scaling always
// happens, and gives a plain tensor. Its condition is found again here, so that the optimizer can still skip it.
#pragma once

#include "tapeflow/tensor.hpp"

namespace tapeflow {

/// The condition of the gradient of which `values` is a multiple or a clipped copy, or an empty handle.
Tensor condition_behind(const Tensor& values);

}  // namespace tapeflow
