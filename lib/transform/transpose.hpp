// Forward mode from reverse mode. A backward pass computes seeds * J, which is linear in the seeds, and its transpose
// computes J * tangents.
#pragma once

#include <optional>

#include "lib/trace/graph_function.hpp"

namespace tapeflow {

/// The transpose of a traced backward pass whose seeds have these specs. It takes a tensor like each result of the
/// pass, and gives one like each seed. Returns nothing if a gradient rule is not linear, as those for repeated
/// eigenvalues are not. The caller must check custom gradients itself (linear_backward.hpp).
std::optional<TraceResult> transpose_if_linear(const TraceResult& function, const std::vector<TensorSpec>& arguments);

/// Calls a transpose. `like` has a tensor of the shape of each argument of the function that was transposed.
Tensors call_transpose(const TraceResult& transpose, const Tensors& tangents, const Tensors& like);

}  // namespace tapeflow
