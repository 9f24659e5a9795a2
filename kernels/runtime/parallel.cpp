#include "kernels/runtime/parallel.hpp"

#include <algorithm>
#include <atomic>

#include "kernels/runtime/processors.hpp"

namespace tapeflow::kernels {
namespace {

constexpr int kNotYetKnown = 0;
constinit std::atomic<int> limit = kNotYetKnown;

[[gnu::noinline]] int initial_limit() {
  const std::optional<int> asked = threads_in_environment();
  int known = kNotYetKnown;
  limit.compare_exchange_strong(known, std::min(asked ? *asked : usable_cores(), kMaxThreads));
  return limit;
}

}  // namespace

int thread_limit() {
  if (is_forked_child()) return 1;
  const int known = limit.load(std::memory_order_relaxed);
  return known != kNotYetKnown ? known : initial_limit();
}

void set_thread_limit(int count) { limit = count; }

int threads_for_long_loop(int64_t items, int64_t cost) {
  if (is_inside_job()) return 1;
  const double worthwhile = static_cast<double>(items) * static_cast<double>(cost) / kWorkPerThread;
  return static_cast<int>(std::min({worthwhile, static_cast<double>(items), static_cast<double>(thread_limit())}));
}

}  // namespace tapeflow::kernels
