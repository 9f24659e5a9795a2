// Undamped least-squares steps by a QR factorisation, which takes a small part of the time of an SVD.
#pragma once

#include <optional>

#include "lib/solvers/least_squares/problem.hpp"

namespace tapeflow::solvers {

class FullRankSolver {
 public:
  /// For the columns of a tall `matrix` whose `norms` are given as positive. Returns nothing unless, with each
  /// column divided by its norm, every singular value is certainly above `relative_cutoff` times the largest.
  static std::optional<FullRankSolver> of(const Tensor& matrix, const Tensor& norms, double relative_cutoff);

  int64_t rank() const { return inverse_.shape()[1]; }
  /// Whether these are the columns that it uses.
  bool uses(const Tensor& columns) const { return reduce_all(columns == is_used_).item<bool>(); }
  /// The coordinates of the part of `residuals` that a step can remove.
  Tensor removable(const Tensor& residuals) const;
  /// The step that removes that part. It is zero for the other columns.
  Tensor step(const Tensor& residuals) const;

 private:
  FullRankSolver() = default;

  Tensor is_used_;
  Tensor basis_;    // Orthonormal, for the span of the used columns.
  Tensor inverse_;  // From coordinates in that basis to a step.
};

}  // namespace tapeflow::solvers
