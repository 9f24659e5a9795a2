// Helpers for all the kernel tests: exact inputs, running on every instruction set, and setting the thread limit.
#pragma once

#include <hwy/targets.h>

#include <cstdint>
#include <random>
#include <vector>

#include "kernels/runtime/parallel.hpp"
#include "test/support/catch.hpp"

/// Small whole numbers, whose sums of products are exact in any order, so that results can be compared with ==.
template <class T>
std::vector<T> exact_values(int64_t count, unsigned seed) {
  std::minstd_rand random(seed);
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(static_cast<int>(random() % 9) - 4);
  return values;
}

/// Runs `check` once for each instruction set that this build has and this CPU can run.
template <class Check>
void on_every_target(const Check& check) {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  for (const int64_t target : targets) {
    INFO(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

/// Sets the kernels' thread limit until the end of the scope.
class ThreadLimit {
 public:
  explicit ThreadLimit(int count) { tapeflow::kernels::set_thread_limit(count); }
  ~ThreadLimit() { tapeflow::kernels::set_thread_limit(before_); }

 private:
  int before_ = tapeflow::kernels::thread_limit();
};
