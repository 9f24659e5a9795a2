#include "tapeflow/autodiff/gradient.hpp"

#include "lib/core/errors/fail.hpp"

namespace tapeflow {

Gradient::Gradient(IndexedSlices slices) {
  const Tensor& indices = slices.indices;
  if (indices.rank() != 1 || (indices.dtype() != int32 && indices.dtype() != int64)) {
    fail("IndexedSlices: the indices must be an int32 or int64 vector, not {}", describe(indices));
  }
  if (slices.dense_shape.rank() == 0) fail("IndexedSlices: the dense shape [] has no rows");
  Shape rows = slices.dense_shape;
  rows.set(0, indices.shape().dim(0));
  if (!rows.is_compatible_with(slices.values.shape())) {
    fail("IndexedSlices: {} indices into {} need values of shape {}, not {}", rows.dim(0), slices.dense_shape, rows,
         slices.values.shape());
  }
  slices_ = std::make_shared<const IndexedSlices>(std::move(slices));
}

IndexedSlices Gradient::slices() const {
  if (!is_sparse()) fail("slices: the gradient is {}; check is_sparse() first", connected() ? "dense" : "unconnected");
  return *slices_;
}

}  // namespace tapeflow
