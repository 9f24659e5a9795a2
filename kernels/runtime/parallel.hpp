// Splitting a loop among OpenMP threads when it is long enough to pay for them.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

inline constexpr int kMaxThreads = 1024;

// Work is counted in streamed float32 additions, of which a core does about eight a nanosecond.
// Below this much for each thread, waking it and moving the data to its cache cost more than it saves.
inline constexpr int64_t kWorkPerThread = 32'768;

int thread_limit();
void set_thread_limit(int count);

/// How many threads `items` pieces of `cost` work each deserve: 1 inside a parallel region or a forked child.
int threads_for(int64_t items, int64_t cost);

/// Calls `task(context, part)` for each part in [0, parts), in parallel. An exception is rethrown after all have ended.
void run_parts(int parts, void (*task)(const void* context, int part), const void* context);

/// Calls `body(part)` for each part in [0, parts), in parallel.
template <class Body>
void parallel_parts(int parts, const Body& body) {
  if (parts == 1) return body(0);
  const auto task = [](const void* context, int part) { (*static_cast<const Body*>(context))(part); };
  run_parts(parts, task, &body);
}

/// Covers [0, items) with calls of `body(begin, end)`. The ranges depend only on the arguments and the thread limit.
template <class Body>
void parallel_for(int64_t items, int64_t cost, const Body& body) {
  const int parts = threads_for(items, cost);
  parallel_parts(parts, [&](int part) { body(items * part / parts, items * (part + 1) / parts); });
}

}  // namespace tapeflow::kernels
