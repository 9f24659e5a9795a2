// Tracking which batch a tensor was computed from, so that the sum over replicas can weight each replica's gradient by
// the size of its shard.
//
// The tensors of a batch are marked with its weight, and ops and plans pass the mark on to their results. Without
// replicas nothing is marked.
#pragma once

#include <cmath>
#include <optional>
#include <span>

#include "tapeflow/tensor.hpp"

namespace tapeflow {

/// This replica's share of a batch, or its number of examples if batches are not sharded.
class BatchWeight {
 public:
  /// The weight of a tensor that was computed from no batch.
  BatchWeight() = default;
  explicit BatchWeight(double value) : value_(value) {}

  bool is_set() const { return value_.has_value(); }
  bool is_of_empty_shard() const { return value_ == 0; }
  /// Nothing if the tensor came from no batch, or from several whose weights differ.
  std::optional<double> value() const { return value_ && !std::isnan(*value_) ? value_ : std::nullopt; }

  /// Adds the weight of another input of the same op.
  void merge(const BatchWeight& other) {
    if (!value_) {
      value_ = other.value_;
    } else if (other.value_ && other.value_ != value_) {
      value_ = NAN;
    }
  }

 private:
  std::optional<double> value_;  // NaN once two different weights were merged.
};

/// The mark on a tensor, which is unset if it has none.
BatchWeight batch_weight_of(const Tensor& tensor);

/// Marks concrete tensors that an op or a copy has just made, and that no other thread has seen.
void mark_batch_weight(std::span<const Tensor> tensors, BatchWeight weight);

/// Makes this thread's eager ops, and the plans of all threads, pass marks on from their inputs to their outputs.
void follow_batch_weights();
/// Stops this thread's eager ops, and the plans of all threads, from passing marks on.
void stop_following_batch_weights();
bool batch_weights_are_followed();

/// Holds the weight of a plan's inputs while the plan runs, since its intermediate values carry no marks.
class PlanWeightScope {
 public:
  /// `captured` is the weight of the plan's constants.
  PlanWeightScope(BatchWeight captured, std::span<const Tensor> arguments);
  PlanWeightScope(const PlanWeightScope&) = delete;
  ~PlanWeightScope();

  /// The merged weight of the inputs of all the plans that this thread is running.
  static BatchWeight current();

 private:
  BatchWeight outer_;
};

}  // namespace tapeflow
