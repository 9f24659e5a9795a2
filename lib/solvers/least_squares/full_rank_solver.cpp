#include "lib/solvers/least_squares/full_rank_solver.hpp"

#include <cmath>

#include "tapeflow/linalg.hpp"

namespace tapeflow::solvers {

std::optional<FullRankSolver> FullRankSolver::of(const Tensor& matrix, const Tensor& norms, double relative_cutoff) {
  FullRankSolver solver;
  solver.is_used_ = norms > 0;
  const Tensor used = where(solver.is_used_);
  const int64_t count = used.size();
  if (count == 0) return std::nullopt;

  const Tensor columns = gather(divide_no_nan(matrix, norms), flat(used), {.axis = 1});
  const linalg::Qr factors = linalg::qr(columns);
  if (!reduce_all(abs(linalg::diag_part(factors.r)) > relative_cutoff)) return std::nullopt;
  const Tensor inverse = linalg::triangular_solve(factors.r, eye(count, float64), {.lower = false});

  // The largest singular value is at most sqrt(count), and the smallest at least 1 over the inverse's Frobenius norm.
  const double most_condition_number = std::sqrt(count) * length_of(flat(inverse));
  if (!(most_condition_number * relative_cutoff < 1)) return std::nullopt;

  solver.basis_ = factors.q;
  solver.inverse_ = divide_no_nan(scatter_nd(used, inverse, {norms.size(), count}), expand_dims(norms, 1));
  return solver;
}

Tensor FullRankSolver::removable(const Tensor& residuals) const {
  return linalg::matvec(basis_, residuals, {.transpose_a = true});
}

Tensor FullRankSolver::step(const Tensor& residuals) const { return -linalg::matvec(inverse_, removable(residuals)); }

}  // namespace tapeflow::solvers
