// Following which batch a tensor came from, so that a replica's gradient gets the weight of that batch.
// A batch's tensors carry a mark, and ops and plans pass it on to their results. Without replicas nothing is marked.
#pragma once

#include <cmath>
#include <optional>
#include <span>

#include "tapeflow/tensor.hpp"

namespace tapeflow {

/// This replica's share of a batch, or its number of examples if batches are not sharded.
class BatchWeight {
 public:
  /// For what came from no batch.
  BatchWeight() = default;
  explicit BatchWeight(double value) : value_(value) {}

  bool is_set() const { return value_.has_value(); }
  bool is_of_empty_shard() const { return value_ == 0; }
  /// Nothing if it came from no batch, or from several whose weights differ.
  std::optional<double> value() const { return value_ && !std::isnan(*value_) ? value_ : std::nullopt; }

  /// Makes it the weight of something that came from both.
  void merge(const BatchWeight& other) {
    if (!value_) {
      value_ = other.value_;
    } else if (other.value_ && other.value_ != value_) {
      value_ = NAN;
    }
  }

 private:
  std::optional<double> value_;
};

BatchWeight batch_weight_of(const Tensor& tensor);

/// Marks concrete tensors that an op or a copy has just made, and that no other thread has seen.
void mark_batch_weight(std::span<const Tensor> tensors, BatchWeight weight);

/// Makes this thread's ops, and the plans of all threads, pass marks on.
void follow_batch_weights();
/// Stops that for plans and for this thread.
void stop_following_batch_weights();
bool batch_weights_are_followed();

/// Stands for the marks during a plan's run, whose inner tensors have none.
class PlanWeightScope {
 public:
  /// `captured` is the weight of the plan's constants.
  PlanWeightScope(BatchWeight captured, std::span<const Tensor> arguments);
  PlanWeightScope(const PlanWeightScope&) = delete;
  ~PlanWeightScope();

  /// That of all the inputs of the plans that this thread is running.
  static BatchWeight current();

 private:
  BatchWeight outer_;
};

}  // namespace tapeflow
