// The results of a program that come from sums over the replicas. A sum has no batch weight, so those results take
// theirs from their other sources alone.
#pragma once

#include <map>
#include <vector>

#include "lib/plan/program.hpp"

namespace tapeflow {

/// What reaches a result other than through a sum.
struct UnsummedSources {
  std::vector<size_t> arguments;  // By position.
  bool has_constants = false;
};

/// By the result's position.
std::map<size_t, UnsummedSources> find_summed_results(const Program& program);

}  // namespace tapeflow
