#include "lib/solvers/linearization.hpp"

#include <limits>

#include "tapeflow/autodiff/derivatives.hpp"

namespace tapeflow::solvers {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

}  // namespace

Tensor jacobian_matrix(const std::function<Tensor(const Tensor&)>& f, const Tensor& x) {
  return jacobian([&](const Tensor& elements) { return flat(f(shaped_like(elements, x))); })(flat(x));
}

FactoredMatrix::FactoredMatrix(const Tensor& matrix) {
  if (matrix.shape() == Shape{1, 1}) {
    const Tensor element = flat(matrix);
    only_element_ = element + where(is_finite(element) & (element != 0), zeros_like(element), kNan);
    return;
  }
  factors_ = linalg::lu(matrix);
  const Tensor pivots = linalg::diag_part(factors_.lu);
  factors_.lu += linalg::diag(where(pivots != 0, zeros_like(pivots), kNan));
}

Tensor FactoredMatrix::solve(const Tensor& rhs) const {
  return only_element_.defined() ? rhs / only_element_ : linalg::lu_solve(factors_.lu, factors_.p, rhs);
}

// With F(y, p) = 0, dy = -(dF/dy)^-1 (dF/dp) dp. The rule applies the transpose of that to the upstream gradient.
GradientRule implicit_rule(OpenFunction equations) {
  return [equations = std::move(equations)](const GradientRequest& request) {
    const auto by_root = [&](const Tensor& root) { return equations({root}, request.inputs); };
    const auto by_inputs = [&](const Tensors& needed) {
      return flat(equations({request.result}, request.inputs_with(needed)));
    };
    const FactoredMatrix transposed(transpose(jacobian_matrix(by_root, request.result)));
    return vjp(by_inputs, request.needed_inputs(), -transposed.solve(flat(request.upstream))).second;
  };
}

}  // namespace tapeflow::solvers
