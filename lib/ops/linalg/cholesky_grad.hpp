// The op behind the gradient of the Cholesky factorisation.
#pragma once

#include "tapeflow/tensor.hpp"

namespace tapeflow {

/// The symmetric gradient with respect to A = L L^T, from L and the gradient with respect to L. It reads only the lower
/// triangles of both.
Tensor cholesky_grad(const Tensor& l, const Tensor& l_gradient);

}  // namespace tapeflow
