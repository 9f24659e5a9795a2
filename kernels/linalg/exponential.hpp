// The matrix exponential.
#pragma once

#include "kernels/linalg/jet.hpp"

namespace tapeflow::kernels {

/// The exponential of a finite matrix, with its derivatives. The steps depend on the matrix alone, and not on the size
/// of the directions.
Jet exponential(const Jet& a);

}  // namespace tapeflow::kernels
