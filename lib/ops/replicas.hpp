// What ops and their callers need of replicas.
#pragma once

#include <string_view>

#include "tapeflow/tensor.hpp"

namespace tapeflow {

/// Whether the process has a group of replicas. A trace that asks is made again when the answer changes.
bool has_replicas();

/// The op that sums over the replicas there are when it runs. tapeflow-mpi calls it too.
[[gnu::visibility("default")]] Tensor sum_over_replicas(const Tensor& x);

/// Marks the gradients that this thread sees as summed over the replicas.
class ReducedGradientsScope {
 public:
  ReducedGradientsScope();
  ReducedGradientsScope(const ReducedGradientsScope&) = delete;
  ~ReducedGradientsScope();

 private:
  bool before_;
};

/// Throws if there are replicas, unless inside such a scope.
void require_reduced_gradients(std::string_view caller);

}  // namespace tapeflow
