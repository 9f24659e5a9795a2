// CholeskyGrad, which computes the symmetric G for which 2 G L and H have the same lower triangle.
//
// In the formulas, dX is the gradient of the loss with respect to X, and Phi(X) is the lower triangle of X with its
// diagonal halved.
#include "lib/ops/linalg/cholesky_grad.hpp"

#include "kernels/linalg/triangular.hpp"
#include "lib/ops/linalg/lapack_op.hpp"
#include "lib/ops/linalg/matrix_forms.hpp"
#include "lib/ops/support/slicing.hpp"
#include "tapeflow/linalg.hpp"

namespace tapeflow {
namespace {

using linalg::matrix_transpose;

Tensor lower_triangle(const Tensor& a) { return linalg::band_part(a, -1, 0); }
Tensor symmetric_part(const Tensor& a) { return 0.5 * (a + matrix_transpose(a)); }

/// L^-1 X^T L^-T, or with `adjoint` L^-T X^T L^-1.
Tensor solve_on_both_sides(const Tensor& l, const Tensor& x, bool adjoint) {
  const Tensor left_solved = linalg::triangular_solve(l, x, {.adjoint = adjoint});
  return linalg::triangular_solve(l, matrix_transpose(left_solved), {.adjoint = adjoint});
}

Shape cholesky_grad_shape(const OpCall& call) {
  return merge_shapes(square_shape(call.shape(0)), square_shape(call.shape(1)), "the shapes of l and grad");
}

Kernel cholesky_grad_kernel(const OpCall& call) {
  return lapack_kernel(call, call.shape(0), []<class T>(kernels::Matrices m, Buffers buffers) {
    kernels::Triangular<T>::cholesky_gradient(m, buffers.in<T>(0), buffers.in<T>(1), buffers.out<T>());
  });
}

// G is the symmetric part of L^-T Phi(L^T H) L^-1.
Tensors decompose_cholesky_grad(const FusedCall& call) {
  const Tensor& l = call.input(0);
  const Tensor product = matmul(lower_triangle(l), lower_triangle(call.input(1)), {.transpose_a = true});
  return {symmetric_part(solve_on_both_sides(l, lower_with_half_diagonal(product), /*adjoint=*/true))};
}

// G is linear in H, and the transpose of that map gives dH = L Phi(L^-1 S L^-T), where S is the symmetric part of dG.
// A change E in L moves G as the change -2 G E in H would, so dL is the lower triangle of -2 G dH.
void cholesky_grad_gradients(Backward& b) {
  const Tensor& l = b.input(0);
  const Tensor solved = solve_on_both_sides(l, symmetric_part(b.upstream()), /*adjoint=*/false);
  const Tensor h_gradient = lower_triangle(matmul(lower_triangle(l), lower_with_half_diagonal(solved)));
  if (b.needs(0)) b.set(0, -2 * lower_triangle(matmul(b.output(), h_gradient)));
  if (b.needs(1)) b.set(1, h_gradient);
}

constexpr OpDef kCholeskyGrad = OpDef("CholeskyGrad")
                                    .input("l", "T")
                                    .input("grad", "T")
                                    .output("output", "T")
                                    .type("T", kFloating)
                                    .trait(Trait::maps_leading_axes)
                                    .slicing(slice_before_last<2>)
                                    .shape(cholesky_grad_shape)
                                    .kernel(cholesky_grad_kernel)
                                    .scalar_form(cholesky_grad_form)
                                    .decomposition(decompose_cholesky_grad)
                                    .gradients(kInput0 | kOutputs, cholesky_grad_gradients);

}  // namespace

OpList cholesky_grad_ops() {
  static constexpr const OpDef* kOps[] = {&kCholeskyGrad};
  return kOps;
}

Tensor cholesky_grad(const Tensor& l, const Tensor& l_gradient) { return execute(kCholeskyGrad, {l, l_gradient}); }

}  // namespace tapeflow
