// What is known of a shape that a graph computes. A Graph knows all of a tensor's values or none.
#pragma once

#include "tapeflow/tensor.hpp"

namespace tapeflow::graphdef {

/// `shape`, with those of its unknown extents filled in that the vector `extents` is known to have.
Shape with_known_entries(Shape shape, const Tensor& extents);

}  // namespace tapeflow::graphdef
