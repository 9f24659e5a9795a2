// The diagonals and bands of matrices, and the small functions of linalg.hpp that need no op of their own.
#include "tapeflow/linalg.hpp"

#include <algorithm>
#include <numeric>

#include "lib/ops/linalg/matrices.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/scalars/scalar_call.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

Shape band_part_shape(const OpCall& call) {
  // These three are called for their checks. Also, `band_of` may read only the values that this rule asks for.
  batch_shape(call.shape(0));
  int_input(call, 1, "num_lower");
  int_input(call, 2, "num_upper");
  return call.shape(0);
}

kernels::Band band_of(const OpCall& call) {
  const Shape& shape = call.shape(0);
  // A negative width keeps the whole triangle.
  const auto width = [&](int input, int64_t whole) {
    const auto given = call.value(input)->item<int64_t>();
    return given < 0 ? whole : std::min(given, whole);
  };
  return {.matrices = batch_shape(shape).num_elements(),
          .rows = shape[-2],
          .columns = shape[-1],
          .below = width(1, shape[-2]),
          .above = width(2, shape[-1]),
          .item_bytes = item_bytes(call)};
}

Kernel band_part_kernel(const OpCall& call) {
  return [band = band_of(call)](Buffers buffers) {
    kernels::copy_band(band, buffers.in<std::byte>(0), buffers.out<std::byte>());
  };
}

void band_part_form(ScalarCall& call) {
  const kernels::Band band = band_of(call);
  call.for_each(call.shape(0), [&](const Indices& at) {
    const Scalar diagonal = call.to_scalar(at.back() - at[at.size() - 2]);
    const Scalar is_inside =
        (diagonal >= static_cast<double>(-band.below)) & (diagonal <= static_cast<double>(band.above));
    call.output().set(at, where(is_inside, call.input(0)(at), call.constant(0, call.dtype(0))));
  });
}

Tensor band_part_gradient(const Backward& b) { return linalg::band_part(b.upstream(), b.input(1), b.input(2)); }

constexpr OpDef kBandPart = OpDef("MatrixBandPart")
                                .input("input", "T")
                                .input("num_lower", "Tindex")
                                .input("num_upper", "Tindex")
                                .output("band", "T")
                                .type("T", kAnyType)
                                .type("Tindex", kIndex, int64)
                                .shape(band_part_shape)
                                .kernel(band_part_kernel)
                                .scalar_form(band_part_form)
                                .batching(batch_unchanged)
                                .gradient(0, kNothing, band_part_gradient);

/// Where the main diagonals lie in a batch of matrices. Their stride is that of a row plus that of a column.
kernels::StridedLayout diagonals_of(const Shape& matrices) {
  kernels::StridedLayout layout(matrices.dims());
  layout.rank -= 2;
  layout.push_back({.size = diagonal_extent(matrices), .stride = matrices[-1] + 1});
  return layout;
}

Shape diag_shape(const OpCall& call) {
  const Shape& diagonal = call.shape(0);
  if (diagonal.rank() == 0) fail("the diagonal must be a vector or a batch of them, not a scalar");
  return joined({diagonal, {diagonal.dim(-1)}});
}

constexpr OpDef kDiag =
    OpDef("MatrixDiag")
        .input("diagonal", "T")
        .output("output", "T")
        .type("T", kAnyType)
        .shape(diag_shape)
        .trait(Trait::maps_leading_axes)
        .kernel([](const OpCall& call) { return write_part(call, diagonals_of(call.output_shape()), 0); })
        .scalar_form([](ScalarCall& call) { write_part_form(call, diagonals_of(call.output_shape()), 0); })
        .gradient(0, kNothing, [](const Backward& b) { return linalg::diag_part(b.upstream()); });

Shape diag_part_shape(const OpCall& call) {
  const Shape batch = batch_shape(call.shape(0));
  return joined({batch, {diagonal_extent(call.shape(0))}});
}

// The upstream gradient on the diagonal, padded with zero rows or columns if the input was not square.
Tensor diag_part_gradient(const Backward& b) {
  Tensor square = linalg::diag(b.upstream());
  if (is_known_to_be_square(b.input_shape(0))) return square;
  const Tensor missing = b.input_dims(0) - dims_of(square);
  return pad(square, stack({zeros_like(missing), missing}, 1));
}

constexpr OpDef kDiagPart =
    OpDef("MatrixDiagPart")
        .input("input", "T")
        .output("diagonal", "T")
        .type("T", kAnyType)
        .shape(diag_part_shape)
        .trait(Trait::maps_leading_axes)
        .kernel([](const OpCall& call) { return read_part(call, diagonals_of(call.shape(0))); })
        .scalar_form([](ScalarCall& call) { read_part_form(call, diagonals_of(call.shape(0))); })
        .gradient(0, kNothing, diag_part_gradient);

/// The three components of the vectors of an operand of `cross`.
Tensors components(const Tensor& vectors) {
  constexpr int64_t kComponents = 3;
  if (vectors.rank() == 0 || differ(vectors.shape().dim(-1), kComponents)) {
    fail("cross: needs vectors of 3 elements in the last axis, but got the shape {}", vectors.shape());
  }
  return unstack(vectors, -1, kComponents);
}

}  // namespace

OpList diagonal_ops() {
  static constexpr const OpDef* kOps[] = {&kBandPart, &kDiag, &kDiagPart};
  return kOps;
}

Tensor linalg::matrix_transpose(const Tensor& a) {
  if (a.rank() < 2) fail("matrix_transpose: needs a matrix or a batch of them, but got the shape {}", a.shape());
  std::vector<int64_t> perm(a.rank());
  std::iota(perm.begin(), perm.end(), 0);
  std::reverse(perm.end() - 2, perm.end());
  return transpose(a, perm);
}

Tensor linalg::band_part(const Tensor& a, const Operand& num_lower, const Operand& num_upper) {
  return execute(kBandPart, {a, widen_indices(num_lower.tensor(int64)), widen_indices(num_upper.tensor(int64))});
}

Tensor linalg::diag(const Tensor& diagonal) { return execute(kDiag, {diagonal}); }

Tensor linalg::diag_part(const Tensor& a) { return execute(kDiagPart, {a}); }

Tensor linalg::trace(const Tensor& a) { return reduce_sum(diag_part(a), -1); }

Tensor linalg::matvec(const Tensor& a, const Tensor& b, const MatVecOptions& options) {
  return squeeze(matmul(a, expand_dims(b, -1), {.transpose_a = options.transpose_a}), -1);
}

Tensor linalg::cross(const Tensor& a, const Tensor& b) {
  const Tensors x = components(a);
  const Tensors y = components(b);
  if (a.dtype() != b.dtype()) fail("cross: the dtypes {} and {} differ", a.dtype(), b.dtype());
  try {
    broadcast_shapes(a.shape(), b.shape());
  } catch (const Error&) {
    fail("cross: the shapes {} and {} do not broadcast", a.shape(), b.shape());
  }
  return stack({x[1] * y[2] - x[2] * y[1], x[2] * y[0] - x[0] * y[2], x[0] * y[1] - x[1] * y[0]}, -1);
}

}  // namespace tapeflow
