// Splitting a loop among threads when it is long enough to pay for them.
#pragma once

#include <cstdint>

#include "kernels/runtime/thread_pool.hpp"

namespace tapeflow::kernels {

/// The least work that is worth a thread. Below it, waking the thread and moving the data to its cache cost more than
/// they save. The unit of work, here and in every `cost`, is one float32 addition in a vectorised loop over memory. A
/// core does about eight of those in a nanosecond.
inline constexpr int64_t kWorkPerThread = 32'768;

/// The most threads that a kernel uses. It starts as `threads_in_environment()` or else `usable_cores()`, and is always
/// 1 in a forked child.
int thread_limit();
void set_thread_limit(int count);

/// The part of `threads_for` that is not inline.
int threads_for_long_loop(int64_t items, int64_t cost);

/// How many threads to use for `items` items that each cost `cost`. Inside a part of a parallel loop it is 1.
inline int threads_for(int64_t items, int64_t cost) {
  const bool is_short = static_cast<double>(items) * static_cast<double>(cost) < 2 * kWorkPerThread;
  return is_short ? 1 : threads_for_long_loop(items, cost);
}

/// Where part number `part` starts when [0, items) is split into `parts` nearly equal ranges.
constexpr int64_t start_of_part(int64_t items, int64_t part, int64_t parts) { return items * part / parts; }

/// Calls `body(part)` for each part in [0, parts), in parallel, as `run_job` describes.
template <class Body>
void parallel_parts(int parts, const Body& body) {
  if (parts == 1) {
    body(0);
    return;
  }
  const auto run_part = [](const void* context, int part) { (*static_cast<const Body*>(context))(part); };
  run_job({.run_part = run_part, .context = &body, .parts = parts});
}

/// Splits [0, items) into a range for each thread, and calls `body(begin, end)` for each. `cost` is the work of one
/// item. The ranges depend only on the arguments and the thread limit.
template <class Body>
void parallel_for(int64_t items, int64_t cost, const Body& body) {
  const int parts = threads_for(items, cost);
  parallel_parts(parts,
                 [&](int part) { body(start_of_part(items, part, parts), start_of_part(items, part + 1, parts)); });
}

}  // namespace tapeflow::kernels
