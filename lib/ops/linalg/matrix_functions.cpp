// The exponential, logarithm and square root of matrices.
//
// Each op takes the matrices A and then any number of directions, and gives the function's derivative once along each
// direction: D^k f(A)[E1, ..., Ek]. Without directions that is f(A). So the gradient of such an op is the op itself.
#include "kernels/linalg/matrix_functions.hpp"

#include <array>

#include "lib/ops/linalg/lapack_op.hpp"
#include "lib/ops/support/slicing.hpp"
#include "tapeflow/linalg.hpp"

namespace tapeflow {
namespace {

using kernels::kMostDirections;
using kernels::MatrixFunction;

template <MatrixFunction kFunction>
Shape function_shape(const OpCall& call) {
  const int order = call.num_inputs() - 1;
  if (order > kMostDirections) fail("a derivative of order {} is beyond the limit of {}", order, kMostDirections);
  Shape shape = square_shape(call.shape(0));
  for (int input = 1; input < call.num_inputs(); ++input) {
    shape = merge_shapes(shape, square_shape(call.shape(input)), "the shapes of the matrix and a direction");
  }
  if (kFunction != MatrixFunction::exponential) batch_of_spectra(shape);  // Called for its check.
  return shape;
}

template <MatrixFunction kFunction>
Kernel function_kernel(const OpCall& call) {
  return lapack_kernel(call, call.shape(0), [count = call.num_inputs()]<class T>(kernels::Matrices m, Buffers buffers) {
    std::array<const T*, kMostDirections + 1> inputs = {};
    for (int input = 0; input < count; ++input) inputs[input] = buffers.in<T>(input);
    kernels::apply_matrix_function<T>(kFunction, m, std::span(inputs).first(count), buffers.out<T>());
  });
}

// For a power series f, the number trace(G^T D^k f(A)[E1, ..., Ek]) is symmetric in G^T and all the directions. So with
// the upstream gradient G, the gradient of a direction is D^k f(A^T) along G and the other transposed directions, and
// that of A is D^(k+1) f(A^T) along G and all of them.
void function_gradients(Backward& b) {
  Tensors transposes;
  for (int input = 0; input < b.num_inputs(); ++input) transposes.push_back(linalg::matrix_transpose(b.input(input)));
  if (b.needs(0)) b.set(0, execute(b.op(), inputs_of(transposes, {b.upstream()})));
  for (int direction = 1; direction < b.num_inputs(); ++direction) {
    if (!b.needs(direction)) continue;
    Tensors inputs = transposes;
    inputs[direction] = b.upstream();
    b.set(direction, execute(b.op(), inputs_of(inputs)));
  }
}

template <MatrixFunction kFunction>
constexpr OpDef function_op(std::string_view name) {
  return OpDef(name)
      .inputs("inputs", "T", "N")
      .output("output", "T")
      .attr("N", AttrKind::integer)
      .at_least(1)
      .type("T", kFloating)
      .shape(function_shape<kFunction>)
      .kernel(function_kernel<kFunction>)
      .trait(Trait::maps_leading_axes)
      .slicing(slice_before_last<2>)
      .gradients(kInputs, function_gradients);
}

constexpr OpDef kExpm = function_op<MatrixFunction::exponential>("Expm");
constexpr OpDef kLogm = function_op<MatrixFunction::logarithm>("Logm");
constexpr OpDef kSqrtm = function_op<MatrixFunction::square_root>("Sqrtm");

}  // namespace

OpList matrix_function_ops() {
  static constexpr const OpDef* kOps[] = {&kExpm, &kLogm, &kSqrtm};
  return kOps;
}

Tensor linalg::expm(const Tensor& a) { return execute(kExpm, {a}); }

Tensor linalg::logm(const Tensor& a) { return execute(kLogm, {a}); }

Tensor linalg::sqrtm(const Tensor& a) { return execute(kSqrtm, {a}); }

}  // namespace tapeflow
