// The cases that `tapeflow bench` times.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "bench/kernels/options.hpp"

namespace tapeflow::bench {

/// Does the work once. It owns its operands.
using Body = std::function<void()>;

/// The memory traffic of an op, which reads one or two arrays and writes at most one, all of the same size.
struct Traffic {
  int64_t array_bytes = 0;
  int reads = 1;
  int writes = 0;

  int64_t bytes() const { return array_bytes * (reads + writes); }
  auto operator<=>(const Traffic&) const = default;
};

/// The work of one op. A case is rated by its arithmetic if `flops` is set, and otherwise by its memory traffic.
struct Work {
  double flops = 0;
  Traffic traffic = {};
  int ops_per_call = 1;  // How many such ops one call of the Body does.
};

struct Case {
  std::string name;  // FAMILY/OP/SHAPE/CONTENDER
  Work work;
  std::function<Body()> prepare;  // Allocates the operands.
};

/// The cases that the options ask for, not yet filtered by name. Nothing is allocated until a case is prepared.
std::vector<Case> make_cases(const Options& options);

}  // namespace tapeflow::bench
