#include "lib/core/replicas.hpp"

#include <algorithm>

namespace tapeflow {
namespace {

constinit std::atomic<ReplicaGroup*> current_group{nullptr};

}  // namespace

std::pair<int64_t, int64_t> ReplicaGroup::take_shard(int64_t count) {
  const auto start_of = [&](int64_t replica) { return count / size * replica + std::min(replica, count % size); };
  examples = start_of(rank + 1) - start_of(rank);
  return {start_of(rank), start_of(rank + 1)};
}

ReplicaGroup* replica_group() { return current_group; }

void set_replica_group(ReplicaGroup* group) { current_group = group; }

int replica_rank() {
  const ReplicaGroup* group = current_group;
  return group == nullptr ? 0 : group->rank;
}

}  // namespace tapeflow
