// The scalar forms of the Cholesky factorisation and of triangular solves, and what other forms of matrices share.
#pragma once

#include "lib/scalars/scalar_call.hpp"

namespace tapeflow {

/// One matrix of a batch, or its transpose.
struct MatrixElements {
  Elements batch;
  Indices which;  // Along the batch axes.
  bool is_transposed = false;

  Scalar operator()(const Position& row, const Position& column) const { return batch(indices_of(row, column)); }
  void set(const Position& row, const Position& column, Scalar value) const {
    batch.set(indices_of(row, column), value);
  }

 private:
  Indices indices_of(const Position& row, const Position& column) const {
    return joined(which, is_transposed ? Indices{column, row} : Indices{row, column});
  }
};

/// Unless the condition holds, the program throws an error that names the matrix and ends with `problem`.
void require_nonsingular(ScalarCall& call, Scalar holds, const MatrixElements& matrix, const char* problem);

/// Solves for one column by substitution. `x` may be `rhs`.
void substitute(ScalarCall& call, const MatrixElements& triangle, bool is_lower, int64_t order,
                const MatrixElements& rhs, const MatrixElements& x, const Position& column);

void cholesky_form(ScalarCall& call);
void cholesky_grad_form(ScalarCall& call);
void triangular_solve_form(ScalarCall& call);

}  // namespace tapeflow
