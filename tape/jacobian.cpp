// Jacobians, as one backward pass for each element of the target.
#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/support/op.hpp"
#include "tape/sweep.hpp"
#include "tape/tape.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

Shape without_leading(const Shape& shape, int axes) { return Shape(shape.dims().subspan(axes)); }

bool may_share_first_axis(const Tensor& a, const Tensor& b) {
  if (a.rank() == 0 || b.rank() == 0) return false;
  return Shape{a.shape().dim(0)}.is_compatible_with({b.shape().dim(0)});
}

/// The extents of the target, and then those of the source after the batch axes that they share.
Tensor jacobian_dims(const Tensor& target, const Tensor& source, int batch_axes) {
  Shape joined = target.shape();
  for (const int64_t extent : without_leading(source.shape(), batch_axes)) joined.push_back(extent);
  if (joined.is_fully_defined()) return IntList(joined).tensor();
  return concat({dims_of(target), slice(dims_of(source), batch_axes, -1)}, 0);
}

/// The first `batch_axes` axes of the target and the source are a batch, all of whose members share each sweep.
Tensor jacobian_of(std::string_view caller, detail::Tape& tape, const Tensor& target, const Tensor& source,
                   int batch_axes, Unconnected unconnected) {
  const Shape row_shape = without_leading(target.shape(), batch_axes);
  if (!row_shape.is_fully_defined()) {
    fail("{}: it takes a pass for each element, so the extents of the target {} must be known", caller,
         describe(target));
  }
  if (row_shape.rank() + source.rank() > Shape::kMaxRank) {
    fail("{}: that of {} by {} would have more than {} axes; reshape one of them", caller, describe(target),
         describe(source), Shape::kMaxRank);
  }
  tape.follow_lineage(target);
  if (unconnected == Unconnected::none) tape.require_connection(caller, {target}, source);

  const std::shared_ptr<const Recording> recording = tape.recording_to_sweep(caller);
  SweepOptions options;
  const int64_t count = row_shape.num_elements();
  Tensors rows;
  for (int64_t element = 0; element < count; ++element) {
    const Tensor seed = reshape(one_hot(scalar(element, int64), count, target.dtype()), row_shape);
    options.seeds = {batch_axes == 0 ? seed : broadcast_to(seed, dims_of(target))};
    const Gradient row = sweep(*recording, {target}, {source}, options)[0];
    if (!row.connected()) {
      if (unconnected == Unconnected::none) detail::Tape::fail_no_path(caller, source);
      break;
    }
    rows.push_back(row.dense());
  }

  const Tensor dims = jacobian_dims(target, source, batch_axes);
  return rows.empty() ? zeros(dims, source.dtype()) : reshape(stack(rows, batch_axes), dims);
}

}  // namespace

Tensor GradientTape::jacobian(const Tensor& target, const Source& source, Unconnected unconnected) {
  return jacobian_of("jacobian", *tape_, target, VariableAccess::target(source), /*batch_axes=*/0, unconnected);
}

Tensor GradientTape::batch_jacobian(const Tensor& target, const Source& source, Unconnected unconnected) {
  const Tensor& wanted = VariableAccess::target(source);
  if (!may_share_first_axis(target, wanted)) {
    fail("batch_jacobian: the target {} and the source {} must share their first axis", describe(target),
         describe(wanted));
  }
  return jacobian_of("batch_jacobian", *tape_, target, wanted, /*batch_axes=*/1, unconnected);
}

}  // namespace tapeflow
