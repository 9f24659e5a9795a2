// The scalar forms of the factorisations and solvers.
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

void cholesky_form(ScalarCall& call);
void cholesky_grad_form(ScalarCall& call);
void triangular_solve_form(ScalarCall& call);

// These use Gaussian elimination with partial pivoting. They serve only exported C and compiled loops, because the
// pivot rows are known only at run time and so cannot be unrolled. The kernels take more care over matrices that are
// badly scaled or nearly singular.
void solve_form(ScalarCall& call);
void inverse_form(ScalarCall& call);
void determinant_form(ScalarCall& call);
void log_determinant_form(ScalarCall& call);

}  // namespace tapeflow
