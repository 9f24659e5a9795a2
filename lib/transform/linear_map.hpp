// The matrix of a traced linear function, from applying it to all the vectors of a basis at once.
#pragma once

#include "lib/trace/graph_function.hpp"

namespace tapeflow {

/// Applies `map` to each of the `size` unit vectors of that length, and stacks its results. `size` is an int64 scalar.
/// The vectors go through `vmap` in chunks, so that the intermediate values take bounded memory.
Tensors apply_to_basis(const TensorFunction& map, const Tensor& size, DType dtype);

}  // namespace tapeflow
