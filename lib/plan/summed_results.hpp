// Finding the results of a program that depend on a sum over the replicas. Such a sum has no batch weight
// (lib/ops/train/batch_weight.hpp), so these results take their weight only from the sources that reach them without
// passing through a sum.
#pragma once

#include <map>
#include <vector>

#include "lib/plan/program.hpp"

namespace tapeflow {

/// The sources that reach a result without passing through a sum over the replicas.
struct UnsummedSources {
  std::vector<size_t> arguments;  // By position.
  bool has_constants = false;
};

/// Has an entry, under the result's position, for each result that depends on a sum over the replicas.
std::map<size_t, UnsummedSources> find_summed_results(const Program& program);

}  // namespace tapeflow
