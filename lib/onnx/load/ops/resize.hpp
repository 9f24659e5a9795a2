// What the ops that sample images share with Resize.
#pragma once

#include "tapeflow/tensor.hpp"

namespace tapeflow::onnx {

/// The weights of cubic convolution for pixels at these signed distances. `a` is its slope at a distance of 1.
Tensor cubic_weights(const Tensor& distances, double a);

}  // namespace tapeflow::onnx
