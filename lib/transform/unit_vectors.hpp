// Applying a traced map to a unit vector, with less work than a general vector would take.
#pragma once

#include "lib/trace/graph_function.hpp"

namespace tapeflow {

/// Replays `map`, whose one argument is the unit vector with its 1 at `position`. The product of a matrix with that
/// vector becomes a row or a column of the matrix.
Tensors replay_with_selections(const TraceResult& map, const Tensor& unit_vector, const Tensor& position);

/// Replays `map` on a concrete unit vector, and leaves out the ops whose results are zero. Each of the map's ops must
/// be linear in the values that come from its argument, as those of a transposed backward pass are.
Tensors replay_without_zeros(const TraceResult& map, const Tensor& unit_vector);

}  // namespace tapeflow
