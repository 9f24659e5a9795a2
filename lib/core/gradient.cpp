// The parts of Gradient that need no ops. The rest is in lib/ops/support/gradient.cpp.
#include "tapeflow/autodiff/gradient.hpp"

#include "lib/core/errors/fail.hpp"

namespace tapeflow {

Gradient::Gradient(IndexedSlices slices) {
  const Tensor& indices = slices.indices;
  if (indices.rank() != 1 || (indices.dtype() != int32 && indices.dtype() != int64)) {
    fail("IndexedSlices: the indices must be an int32 or int64 vector, not {}", describe(indices));
  }
  if (slices.dense_shape.rank() == 0) fail("IndexedSlices: the dense shape [] has no rows");

  Shape expected = slices.dense_shape;
  expected.set(0, indices.shape().dim(0));
  if (!expected.is_compatible_with(slices.values.shape())) {
    fail("IndexedSlices: {} indices into {} need values of shape {}, not {}", expected.dim(0), slices.dense_shape,
         expected, slices.values.shape());
  }
  slices_ = std::make_shared<const IndexedSlices>(std::move(slices));
}

IndexedSlices Gradient::slices() const {
  if (!is_sparse()) fail("slices: the gradient is {}; check is_sparse() first", connected() ? "dense" : "unconnected");
  return *slices_;
}

}  // namespace tapeflow
