// Summing and transforming Gradients, whether they are dense or sparse.
#pragma once

#include <functional>

#include "tapeflow/autodiff/gradient.hpp"
#include "tapeflow/extend/op_call.hpp"

namespace tapeflow {

/// The sum of one or more connected gradients. It is sparse if all the terms are, and then holds all their rows.
Gradient sum_gradients(const Gradients& terms);

/// The library's access to the private members of Gradient.
struct GradientAccess {
  static Tensor& dense(Gradient& gradient) { return gradient.dense_; }
  static const Tensor& values(const Gradient& gradient) {
    return gradient.is_sparse() ? gradient.slices_->values : gradient.dense_;
  }
  static const Tensor& condition(const Gradient& gradient) { return gradient.condition_; }
  static Tensor& condition(Gradient& gradient) { return gradient.condition_; }
};

/// The same gradient, connected only in the runs in which the bool scalar `condition` is true; in the others its values
/// must be zeros. An empty handle means always. A concrete condition is applied at once, and not kept.
Gradient connected_when(Tensor condition, Gradient gradient);

/// The tensor of a dense gradient, the rows of a sparse one, or an empty handle.
inline const Tensor& values_of(const Gradient& gradient) { return GradientAccess::values(gradient); }

/// Applies `change` to the `values_of` each connected gradient, keeping its indices and its condition.
Gradients map_values(Gradients gradients, const std::function<Tensor(const Tensor&)>& change);

/// Any gradient of `tensor` in sparse form: a dense gradient gives every row, and an unconnected one gives none.
IndexedSlices as_rows(const Gradient& gradient, const TensorSpec& tensor);

/// The positions of the rows to keep of a sparse gradient, from a bool for each. The other rows must hold zeros.
Tensor present_positions(const Tensor& is_present);
/// All the rows if the bool scalar is true, and otherwise none. They must then hold zeros.
IndexedSlices rows_if(const Tensor& condition, const IndexedSlices& slices);

/// Sums the rows that have the same index, so that each index occurs once.
IndexedSlices sum_repeated_rows(const IndexedSlices& slices);
/// Applies `sum_repeated_rows` to a gradient if it is sparse.
void make_rows_distinct(Gradient& gradient);

}  // namespace tapeflow
