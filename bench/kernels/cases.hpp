// The pieces of work that are timed.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "bench/kernels/options.hpp"

namespace tapeflow::bench {

/// Does the work once. It owns its operands.
using Body = std::function<void()>;

/// A pass over arrays of one size, of which it reads one or two and writes at most one.
struct Traffic {
  int64_t array_bytes = 0;
  int reads = 1;
  int writes = 0;

  int64_t bytes() const { return array_bytes * (reads + writes); }
  auto operator<=>(const Traffic&) const = default;
};

/// What one op has to do: arithmetic, or if there is too little of that to matter, moving bytes.
struct Work {
  double flops = 0;
  Traffic traffic = {};
  int ops_per_call = 1;
};

struct Case {
  std::string name;  // FAMILY/OP/SHAPE/CONTENDER
  Work work;
  std::function<Body()> prepare;
};

/// Those that the options ask for, before the filter. Nothing is allocated until a case is prepared.
std::vector<Case> make_cases(const Options& options);

}  // namespace tapeflow::bench
