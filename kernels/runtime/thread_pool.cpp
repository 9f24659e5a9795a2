#include "kernels/runtime/thread_pool.hpp"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <csignal>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "kernels/runtime/processors.hpp"

namespace tapeflow::kernels {
namespace {

using namespace std::chrono_literals;

// A wait first polls, which is the quickest to notice a change. Then it polls but yields, so that it takes no time from
// a thread that has work. At last it sleeps, and waking it will cost tens of microseconds.
constexpr auto kTimeToPoll = 4us;
constexpr auto kTimeToYield = 200us;

constexpr size_t kCacheLine = 64;

[[gnu::tls_model("initial-exec")]] constinit thread_local bool inside_job = false;

constinit std::atomic<bool> in_forked_child = false;
[[maybe_unused]] const int kWatchesForks = pthread_atfork(nullptr, nullptr, [] { in_forked_child = true; });

void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

/// Returns when the value is no longer `old`. Whoever changes it must notify.
void wait_for_change(const std::atomic<int>& value, int old) {
  const auto start = std::chrono::steady_clock::now();
  while (value.load(std::memory_order_acquire) == old) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited < kTimeToPoll) {
      relax_cpu();
    } else if (waited < kTimeToYield) {
      std::this_thread::yield();
    } else {
      value.wait(old);
    }
  }
}

/// The workers never end, so `dlclose` must leave their code in memory.
void keep_library_loaded() {
  Dl_info library;
  if (dladdr(reinterpret_cast<void*>(&keep_library_loaded), &library) != 0) {
    dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  }
}

/// While it exists the thread blocks the signals that are sent to the process, and so do the threads that it starts.
/// The host program's handlers thus run on its own threads.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF}) sigdelset(&blocked, own);
    pthread_sigmask(SIG_BLOCK, &blocked, &before_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

/// A new thread has the affinity of the one that started it, which may have been pinned.
void allow_cpus(std::thread& thread, const std::vector<int>& cpus) {
  std::vector<cpu_set_t> mask(cpus.back() / CPU_SETSIZE + 1);
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  for (const int cpu : cpus) CPU_SET_S(cpu, bytes, mask.data());
  pthread_setaffinity_np(thread.native_handle(), bytes, mask.data());
}

class Pool {
 public:
  /// Gives false, and does nothing, if it is busy with another job.
  bool try_run(const Job& job) {
    const std::unique_lock turn(turn_, std::try_to_lock);
    if (!turn) return false;
    const int threads = start_workers(job.parts);

    job_ = job;
    fegetmode(&modes_);
    unfinished_.store(job.parts, std::memory_order_relaxed);
    parts_.store(job.parts, std::memory_order_relaxed);
    for (int part = 1; part < job.parts; ++part) slots_[part].is_on_offer.store(true, std::memory_order_release);
    for (int worker = 1; worker < threads; ++worker) {
      ++slots_[worker].jobs_announced;
      slots_[worker].jobs_announced.notify_one();
    }

    run_part(0);
    // The last workers were the last to be told.
    for (int part = job.parts - 1; part > 0; --part) {
      if (take(part)) run_part(part);
    }
    for (int left = unfinished_; left > 0; left = unfinished_) wait_for_change(unfinished_, left);

    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
    return true;
  }

 private:
  /// For the part and the worker of one number. A worker tries its own part first, so that in a sequence of jobs the
  /// same data stay in the same core's cache. Number 0 is the caller.
  struct alignas(kCacheLine) Slot {
    std::atomic<bool> is_on_offer = false;
    std::atomic<int> jobs_announced = 0;
  };

  /// Gives how many threads there are for that many parts, the caller included. More than the CPUs would only take
  /// turns.
  int start_workers(int parts) {
    const int wanted = std::min(parts, most_threads_);
    if (threads_ >= wanted) return wanted;

    keep_library_loaded();
    const std::vector<int> cpus = allowed_cpus();
    const BlockedSignals blocked;
    try {
      for (; threads_ < wanted; ++threads_) {
        std::thread worker(&Pool::work, this, threads_);
        allow_cpus(worker, cpus);
        pthread_setname_np(worker.native_handle(), "tapeflow");
        worker.detach();
      }
    } catch (const std::system_error&) {
      most_threads_ = threads_;  // The system allows no more.
    }
    return threads_;
  }

  [[noreturn]] void work(int number) {
    const std::atomic<int>& announced = slots_[number].jobs_announced;
    int seen = 0;
    while (true) {
      wait_for_change(announced, seen);
      seen = announced;
      // The job may be over by now, and another on offer. Only a part that has been taken tells which job it is.
      const int parts = parts_.load(std::memory_order_relaxed);
      for (int i = 0; i < parts; ++i) {
        const int part = (number + i) % parts;
        if (!take(part)) continue;
        fesetmode(&modes_);
        run_part(part);
      }
    }
  }

  bool take(int part) {
    std::atomic<bool>& is_on_offer = slots_[part].is_on_offer;
    return is_on_offer.load(std::memory_order_relaxed) && is_on_offer.exchange(false, std::memory_order_acquire);
  }

  void run_part(int part) {
    inside_job = true;
    try {
      job_.run_part(job_.context, part);
    } catch (...) {
      const std::lock_guard lock(failure_mutex_);
      if (!failure_ || part < failed_part_) {
        failure_ = std::current_exception();
        failed_part_ = part;
      }
    }
    inside_job = false;
    if (--unfinished_ == 0) unfinished_.notify_one();
  }

  std::mutex turn_;  // The caller holds it for the whole job.
  int most_threads_ = static_cast<int>(allowed_cpus().size());
  int threads_ = 1;

  // These stay as they are until all parts have ended.
  alignas(kCacheLine) Job job_{};
  femode_t modes_{};
  std::atomic<int> parts_ = 0;

  alignas(kCacheLine) std::atomic<int> unfinished_ = 0;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  int failed_part_ = 0;

  std::array<Slot, kMaxThreads> slots_;
};

// It is never destroyed, because kernels may run after main has returned.
Pool& pool() {
  static Pool* const instance = new Pool;
  return *instance;
}

void run_alone(const Job& job) {
  struct InsideJob {
    bool was_inside = std::exchange(inside_job, true);
    ~InsideJob() { inside_job = was_inside; }
  } const inside;
  for (int part = 0; part < job.parts; ++part) job.run_part(job.context, part);
}

}  // namespace

void run_job(const Job& job) {
  if (inside_job || is_forked_child() || !pool().try_run(job)) run_alone(job);
}

bool is_inside_job() { return inside_job; }

bool is_forked_child() { return in_forked_child.load(std::memory_order_relaxed); }

}  // namespace tapeflow::kernels
