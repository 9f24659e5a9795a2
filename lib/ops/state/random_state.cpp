#include "lib/ops/state/random_state.hpp"

#include "kernels/runtime/fork_safe_mutex.hpp"
#include "lib/ops/state/host_state.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/train/replicas.hpp"
#include "tapeflow/random_state.hpp"

namespace tapeflow {
namespace {

// All replicas hold the same state, so that a checkpoint suits any number of them. To draw different values, each adds
// its own multiple of this constant, 2^64 over the golden ratio, to the seed.
constexpr uint64_t kSeedsBetweenReplicas = 0x9E3779B97F4A7C15;

constinit random::State current_state;

void write_next_key(Buffers buffers) {
  const ReplicaHooks* replicas = replica_hooks();
  const uint64_t stream = replicas == nullptr ? 0 : replicas->random_stream();
  const std::lock_guard lock(kernels::fork_safe_mutex<random::State>());
  auto* key = buffers.out<int64_t>();
  key[0] = static_cast<int64_t>(current_state.seed + kSeedsBetweenReplicas * stream);
  key[1] = static_cast<int64_t>(current_state.draws);
  ++current_state.draws;
}

constexpr OpDef kNextRandomKey = OpDef("NextRandomKey")
                                     .output("key", int64)
                                     .trait(Trait::stateful)
                                     .trait(Trait::no_derivative)
                                     .shape([](const OpCall&) { return Shape{2}; })
                                     .kernel([](const OpCall&) { return Kernel(write_next_key); });

}  // namespace

OpList random_state_ops() {
  static constexpr const OpDef* kOps[] = {&kNextRandomKey};
  return kOps;
}

Tensor next_random_key() { return execute(kNextRandomKey, {}); }

void require_random_key(const OpCall& call) {
  const Shape& key = call.shape(kRandomKeyInput);
  if (!key.is_compatible_with({2})) fail("the key must have shape [2], but has shape {}", key);
}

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
