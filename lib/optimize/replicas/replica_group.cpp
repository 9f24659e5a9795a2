#include "lib/optimize/replicas/replica_group.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "lib/core/tensor_impl.hpp"
#include "lib/ops/support/gradient_sum.hpp"
#include "lib/ops/train/replicas.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow {
namespace {

constinit std::atomic<ReplicaGroup*> current_group{nullptr};

Tensor copy_of(const Tensor& x) { return copy_tensor(x.dtype(), x.shape(), impl(x).data); }

Tensor share_initial_value(const std::string& name, const Tensor& value) {
  Tensor shared = copy_of(value);
  replica_group()->broadcast("making the variable " + name, shared);
  return shared;
}

bool has_nan(const Tensor& x) {
  const std::vector<double> values = x.to_vector<double>();
  return std::any_of(values.begin(), values.end(), [](double value) { return std::isnan(value); });
}

Tensor sum_over_group(const Tensor& x) {
  BatchWeight weight = PlanWeightScope::current();
  weight.merge(batch_weight_of(x));

  // The mean over an empty shard is NaN, which must not spoil the sum of the other shards.
  Tensor sum = copy_of(x);
  if (weight.is_of_empty_shard() && has_nan(x)) std::fill_n(mutable_data<char>(sum), impl(sum).bytes(), 0);
  replica_group()->sum(sum);
  return sum;
}

constexpr ReplicaHooks kHooks{.share_initial_value = share_initial_value,
                              .sum = sum_over_group,
                              .random_stream = []() -> uint64_t { return replica_rank(); }};

}  // namespace

ReplicaGroup::ReplicaGroup(int own_rank, int replicas) : rank(own_rank), size(replicas), weights_(1.0 / replicas) {}

ReplicaGroup::Shard ReplicaGroup::shard_of(int64_t count) const {
  const int64_t each = count / size;
  const int64_t remainder = count % size;
  const auto start_of = [&](int64_t replica) { return each * replica + std::min(replica, remainder); };
  return {.begin = start_of(rank), .end = start_of(rank + 1)};
}

Tensor ReplicaGroup::shard(const Tensor& batch) {
  const int64_t count = batch.shape()[0];
  const Shard own = shard_of(count);
  // A slice of all the rows may be the batch itself, which must not get the mark, so `identity` makes a new tensor.
  Tensor rows = identity(batch(Slice{own.begin, own.end}));
  const double share = count == 0 ? 0 : static_cast<double>(own.size()) / static_cast<double>(count);
  mark_batch({&rows, 1}, share);
  return rows;
}

void ReplicaGroup::mark_batch(std::span<const Tensor> batch, double weight) {
  if (size == 1) return;
  follow_batch_weights();  // Tracking is per thread, and this may be a data loader's thread.
  mark_batch_weight(batch, BatchWeight(weight));
  weights_.batch_was_taken(BatchWeight(weight));
}

void ReplicaGroup::end_epoch() { weights_.epoch_ended(); }

GradientWeight ReplicaGroup::weigh(const Gradients& gradients) {
  if (size == 1) return {.value = 1};
  follow_batch_weights();  // Tracking is per thread, and this thread may never have taken a batch.

  BatchWeight marked = PlanWeightScope::current();
  for (const Gradient& gradient : gradients) {
    if (gradient.connected()) marked.merge(batch_weight_of(values_of(gradient)));
    if (gradient.is_sparse()) marked.merge(batch_weight_of(gradient.slices().indices));
  }
  return {.value = weights_.take_step(marked), .is_from_marks = marked.is_set()};
}

ReplicaGroup* replica_group() { return current_group; }

void set_replica_group(ReplicaGroup* group) {
  current_group = group;
  set_replica_hooks(group == nullptr ? nullptr : &kHooks);
  if (group != nullptr && group->size > 1) {
    follow_batch_weights();
  } else {
    stop_following_batch_weights();
  }
}

int replica_rank() {
  const ReplicaGroup* group = current_group;
  return group == nullptr ? 0 : group->rank;
}

}  // namespace tapeflow
