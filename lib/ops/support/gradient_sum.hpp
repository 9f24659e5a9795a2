// Adding up the terms of a gradient.
#pragma once

#include <functional>

#include "tapeflow/autodiff/gradient.hpp"
#include "tapeflow/extend/op_call.hpp"

namespace tapeflow {

/// The sum of one or more connected gradients. Sparse terms concatenate, and become dense if any term is.
Gradient sum_gradients(const Gradients& terms);

struct GradientAccess {
  static Tensor& dense(Gradient& gradient) { return gradient.dense_; }
  static const Tensor& values(const Gradient& gradient) {
    return gradient.is_sparse() ? gradient.slices_->values : gradient.dense_;
  }
  static const Tensor& condition(const Gradient& gradient) { return gradient.condition_; }
  static Tensor& condition(Gradient& gradient) { return gradient.condition_; }
};

/// The same gradient, connected only when the bool scalar `condition` holds, or always if that is an empty handle.
/// Its values must be zeros otherwise. A concrete condition is settled at once.
Gradient connected_when(Tensor condition, Gradient gradient);

/// The tensor of a dense gradient, the rows of a sparse one, or an empty handle.
inline const Tensor& values_of(const Gradient& gradient) { return GradientAccess::values(gradient); }

/// Replaces those values in each connected gradient.
Gradients map_values(Gradients gradients, const std::function<Tensor(const Tensor&)>& change);

/// Rows can stand for any gradient of such a tensor: all of them for a dense one, and none for an unconnected one.
IndexedSlices as_rows(const Gradient& gradient, const TensorSpec& tensor);

/// The same gradient with each index once.
IndexedSlices sum_repeated_rows(const IndexedSlices& slices);
/// Does that to a gradient if it is sparse.
void make_rows_distinct(Gradient& gradient);

}  // namespace tapeflow
