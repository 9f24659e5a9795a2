// The matrix exponential.
#pragma once

#include "kernels/linalg/jet.hpp"

namespace tapeflow::kernels {

/// The exponential of a finite matrix, with its derivatives. The steps depend on the matrix alone, and not on the size
/// of the directions.
Jet exponential(const Jet& a);

/// Whether rounding errors can move the eigenvalues of a finite matrix so far that its exponential has no correct
/// digit.
bool is_exponential_lost_to_rounding(int64_t n, const double* a);

}  // namespace tapeflow::kernels
