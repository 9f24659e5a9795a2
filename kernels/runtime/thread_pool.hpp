// The process's worker threads.
//
// A job's parts are offered to the workers, and not assigned to them. The caller does the first part, and then any that
// is still on offer. So it waits only for parts that are under way, and a worker that is asleep or has no core delays
// nothing.
#pragma once

namespace tapeflow::kernels {

inline constexpr int kMaxThreads = 1024;

/// Work that comes in independent parts.
struct Job {
  void (*run_part)(const void* context, int part);
  const void* context;
  int parts;  // At most kMaxThreads.
};

/// Runs each part once, on any thread, with the caller's floating-point modes. Parts must not wait for each other. If
/// some throw, it rethrows the exception of the first of those, after all that were begun have ended.
///
/// The pool serves one job at a time. Another thread that calls meanwhile does all its parts itself.
void run_job(const Job& job);

/// Whether the calling thread is doing a part of a job.
bool is_inside_job();

/// Whether this process was made by `fork`. It then has no workers, and starts none.
bool is_forked_child();

}  // namespace tapeflow::kernels
