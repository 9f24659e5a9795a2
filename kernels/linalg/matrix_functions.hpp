// The exponential, logarithm and square root of batches of contiguous, row-major matrices, and their derivatives.
#pragma once

#include <span>

#include "kernels/linalg/matrices.hpp"

namespace tapeflow::kernels {

/// The highest order of derivative. Each order doubles the memory and triples the time.
inline constexpr int kMostDirections = 12;

enum class MatrixFunction : uint8_t {
  exponential,  // NaN if rounding leaves no correct digit.
  logarithm,    // Of symmetric positive definite matrices. Others give NaN.
  square_root,  // Of symmetric positive semidefinite ones, and its derivatives of definite ones. Others give NaN.
};

/// For float and double, and computed in double. `inputs` are the matrices and then any number of directions, all of
/// `shape`. It gives the function's derivative once along each direction, which without any is its value. A matrix that
/// holds NaN or infinity gives NaN. The functions of symmetric matrices take the symmetric part of each input, and
/// throw std::domain_error if a matrix is further from symmetric than rounding explains.
template <class T>
void apply_matrix_function(MatrixFunction function, const Matrices& shape, std::span<const T* const> inputs, T* result);

}  // namespace tapeflow::kernels
