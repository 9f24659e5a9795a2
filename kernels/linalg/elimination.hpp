// Gaussian elimination for the rare matrix whose pivots leave the normal range of its type. OpenBLAS multiplies by the
// reciprocals of the pivots, which overflow for denormals. `long double` has room for both, but is slow.
#pragma once

namespace tapeflow::kernels {

/// Does what LAPACK's `gesv` does, on column-major matrices: overwrites `a`, of order `n`, with its LU factors, and
/// the `columns` columns of `b` with the solution. `pivots` counts rows from 1. Returns false if `a` is singular.
bool solve_in_long_double(int n, long double* a, int* pivots, int columns, long double* b);

}  // namespace tapeflow::kernels
