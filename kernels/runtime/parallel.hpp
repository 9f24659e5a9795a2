// Splitting a loop among OpenMP threads when it is long enough to pay for them.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

inline constexpr int kMaxThreads = 1024;

/// The least work that is worth a thread. Below it, waking the thread and moving the data to its cache cost more than
/// they save. The unit of work, here and in every `cost`, is one float32 addition in a vectorised loop over memory. A
/// core does about eight of those in a nanosecond.
inline constexpr int64_t kWorkPerThread = 32'768;

/// The most threads that a kernel uses. It starts as TAPEFLOW_NUM_THREADS or else the number of processors, and is
/// always 1 in a forked child.
int thread_limit();
void set_thread_limit(int count);

/// How many threads to use for `items` items that each cost `cost`. Inside a parallel region it is 1.
int threads_for(int64_t items, int64_t cost);

/// Where part number `part` starts when [0, items) is split into `parts` nearly equal ranges.
constexpr int64_t start_of_part(int64_t items, int64_t part, int64_t parts) { return items * part / parts; }

/// Calls `task(context, part)` for each part in [0, parts), in parallel. If any throws, one of the exceptions is
/// rethrown after all parts have ended.
void run_parts(int parts, void (*task)(const void* context, int part), const void* context);

/// Calls `body(part)` for each part in [0, parts), in parallel.
template <class Body>
void parallel_parts(int parts, const Body& body) {
  if (parts == 1) {
    body(0);
    return;
  }
  const auto task = [](const void* context, int part) { (*static_cast<const Body*>(context))(part); };
  run_parts(parts, task, &body);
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
