// Looking at the kernels of a plan.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "tapeflow/graph/plan_passes.hpp"
#include "tapeflow/measure/profiler.hpp"

/// While it exists, new plans have no small programs, so the profiler shows each op of a small function.
class WithoutSmallPrograms {
 public:
  WithoutSmallPrograms() { enable(false); }
  WithoutSmallPrograms(const WithoutSmallPrograms&) = delete;
  ~WithoutSmallPrograms() { enable(true); }

 private:
  static void enable(bool enabled) {
    for (const char* pass : {"fuse_lanes", "fuse_small_steps"}) tapeflow::set_plan_pass_enabled(pass, enabled);
  }
};

/// The name of each kernel that `code` runs, sorted.
inline std::vector<std::string> kernels_run_by(const std::function<void()>& code) {
  const tapeflow::Profiler profiler;
  code();
  std::vector<std::string> names;
  for (const tapeflow::ProfileEntry& entry : profiler.entries()) names.insert(names.end(), entry.calls, entry.op);
  std::sort(names.begin(), names.end());
  return names;
}
