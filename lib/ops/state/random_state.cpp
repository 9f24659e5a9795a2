#include "lib/ops/state/random_state.hpp"

#include "kernels/runtime/fork_safe_mutex.hpp"
#include "lib/ops/state/host_state.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/train/replicas.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/cumulative.hpp"
#include "tapeflow/random_state.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

// All replicas hold the same state, so that a checkpoint suits any number of them. To draw different values, each adds
// its own multiple of this constant, 2^64 over the golden ratio, to the seed.
constexpr uint64_t kSeedsBetweenReplicas = 0x9E3779B97F4A7C15;

constinit random::State current_state;

void take_keys(uint64_t count, Buffers buffers) {
  const ReplicaHooks* replicas = replica_hooks();
  const uint64_t stream = replicas == nullptr ? 0 : replicas->random_stream();
  const std::lock_guard lock(kernels::fork_safe_mutex<random::State>());
  auto* key = buffers.out<int64_t>();
  key[0] = static_cast<int64_t>(current_state.seed + kSeedsBetweenReplicas * stream);
  key[1] = static_cast<int64_t>(current_state.draws);
  current_state.draws += count;
}

void take_one_key(Buffers buffers) { take_keys(1, buffers); }

void take_counted_keys(Buffers buffers) {
  const int64_t count = *buffers.in<int64_t>(0);
  if (count < 0) fail("the count is {}", count);
  take_keys(count, buffers);
}

/// The first key of each example, where `counts` is the vector of how many keys each takes.
Tensors keys_of_examples(const Tensor& counts) {
  return {advance_key(reserve_random_keys(reduce_sum(counts)), cumsum(counts, 0, {.exclusive = true}))};
}

Tensors batch_next_key(const BatchedCall& call) {
  return {advance_key(reserve_random_keys(call.batch_size()), range(call.batch_size()))};
}

Tensors batch_reserved_keys(const BatchedCall& call) {
  if (call.is_batched(0)) return keys_of_examples(call.input(0));
  // A count that stays a constant lets a loop around this take the keys of all its iterations at once.
  const Tensor& count = call.input(0);
  return {advance_key(reserve_random_keys(count * call.batch_size()), count * range(call.batch_size()))};
}

constexpr OpDef key_op(std::string_view name) {
  return OpDef(name).output("key", int64).trait(Trait::stateful).trait(Trait::no_derivative);
}

constexpr OpDef kNextRandomKey = key_op("NextRandomKey")
                                     .shape([](const OpCall&) { return Shape{2}; })
                                     .kernel([](const OpCall&) { return Kernel(take_one_key); })
                                     .batching(batch_next_key);

Shape reserved_key_shape(const OpCall& call) {
  require_rank(call, 0, 0, "the count");
  return {2};
}

constexpr OpDef kReserveRandomKeys = key_op("ReserveRandomKeys")
                                         .input("count", int64)
                                         .shape(reserved_key_shape)
                                         .kernel([](const OpCall&) { return Kernel(take_counted_keys); })
                                         .batching(batch_reserved_keys);

}  // namespace

OpList random_state_ops() {
  static constexpr const OpDef* kOps[] = {&kNextRandomKey, &kReserveRandomKeys};
  return kOps;
}

Tensor next_random_key() { return execute(kNextRandomKey, {}); }

Tensor reserve_random_keys(const Tensor& count) { return execute(kReserveRandomKeys, {count}); }

Tensor advance_key(const Tensor& key, const Tensor& offset) {
  const Tensor only_counter = IntList{0, 1}.tensor();
  return key + expand_dims(offset, -1) * only_counter;
}

bool hands_out_random_keys(const OpDef& op) { return &op == &kNextRandomKey || &op == &kReserveRandomKeys; }

void random::set_seed(uint64_t seed) {
  refuse_while_tracing("random::set_seed", "seed before calling the traced function");
  set_state({.seed = seed});
}

random::State random::get_state() {
  refuse_while_tracing("random::get_state");
  const std::lock_guard lock(kernels::fork_safe_mutex<random::State>());
  return current_state;
}

void random::set_state(const State& state) {
  refuse_while_tracing("random::set_state");
  const std::lock_guard lock(kernels::fork_safe_mutex<random::State>());
  current_state = state;
}

}  // namespace tapeflow
