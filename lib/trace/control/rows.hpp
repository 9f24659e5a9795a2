// Sparse gradients on their way out of a loop or a branch.
//
// Some optimizers update only the rows that a sparse gradient has, so it must stay sparse, and must not gain rows. But
// every iteration and every branch must return the same list of tensors. So each row comes with a flag, and the rows
// that are only padding are dropped afterwards.
#pragma once

#include "lib/trace/control/cotangent.hpp"

namespace tapeflow {

struct FlaggedRows {
  static constexpr size_t kNumTensors = 3;

  Tensor values;
  Tensor indices;
  Tensor is_present;  // A bool for each row. The values of an absent row are zeros.

  /// The rows of a gradient that exists. A dense one has them all.
  static FlaggedRows of(const Cotangent& gradient);

  void append_to(Tensors& tensors) const { tensors.insert(tensors.end(), {values, indices, is_present}); }
  static FlaggedRows take(const Tensor*& next);
};

/// The sparse gradient of the rows that are present, without flags.
Cotangent present_rows(const FlaggedRows& rows);

}  // namespace tapeflow
