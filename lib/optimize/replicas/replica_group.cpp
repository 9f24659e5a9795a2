#include "lib/optimize/replicas/replica_group.hpp"

#include <algorithm>
#include <atomic>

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

// The mean of an empty shard is NaN, which must not spoil the sum of the others.
Tensor sum_over_group(const Tensor& x) {
  BatchWeight weight = PlanWeightScope::current();
  weight.merge(batch_weight_of(x));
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

std::pair<int64_t, int64_t> ReplicaGroup::shard_of(int64_t count) const {
  const auto start_of = [&](int64_t replica) { return count / size * replica + std::min(replica, count % size); };
  return {start_of(rank), start_of(rank + 1)};
}

Tensor ReplicaGroup::shard(const Tensor& batch) {
  const int64_t count = batch.shape()[0];
  const auto [begin, end] = shard_of(count);
  Tensor rows = identity(batch(Slice{begin, end}));  // A tensor of its own, even if it has all the rows.
  hand_out({&rows, 1}, count == 0 ? 0 : static_cast<double>(end - begin) / static_cast<double>(count));
  return rows;
}

void ReplicaGroup::hand_out(std::span<const Tensor> batch, double weight) {
  if (size == 1) return;
  follow_batch_weights();  // This may be a thread that only loads data.
  mark_batch_weight(batch, BatchWeight(weight));
  weights_.batch_was_taken(BatchWeight(weight));
}

void ReplicaGroup::end_epoch() { weights_.epoch_ended(); }

GradientWeight ReplicaGroup::weigh(const Gradients& gradients) {
  if (size == 1) return {1};
  follow_batch_weights();  // This may be a thread that only takes steps.
  BatchWeight marked = PlanWeightScope::current();
  for (const Gradient& gradient : gradients) {
    if (gradient.connected()) marked.merge(batch_weight_of(values_of(gradient)));
    if (gradient.is_sparse()) marked.merge(batch_weight_of(gradient.slices().indices));
  }
  return {weights_.take_step(marked), marked.is_set()};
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
