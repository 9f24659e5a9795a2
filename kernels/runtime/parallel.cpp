#include "kernels/runtime/parallel.hpp"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>

#include "kernels/runtime/address_space.hpp"

namespace tapeflow::kernels {
namespace {

// OpenMP's workers do not survive a fork, and a child that waited for them would hang.
std::atomic<bool> in_forked_child{false};
// The handler is registered when the library is loaded, since the host program may start OpenMP's workers before we do.
[[maybe_unused]] const int kWatchesForks = pthread_atfork(nullptr, nullptr, [] { in_forked_child = true; });

int initial_limit() {
  const char* text = std::getenv("TAPEFLOW_NUM_THREADS");
  const long asked = text == nullptr ? 0 : std::strtol(text, nullptr, 10);
  return static_cast<int>(std::min<long>(asked > 0 ? asked : omp_get_num_procs(), kMaxThreads));
}

std::atomic<int>& limit() {
  static std::atomic<int> value{initial_limit()};
  return value;
}

size_t thread_stack_bytes() {
  size_t bytes = 0;
  pthread_attr_t defaults;
  pthread_attr_init(&defaults);
  pthread_attr_getstacksize(&defaults, &bytes);
  pthread_attr_destroy(&defaults);
  return bytes;
}

// How many threads to ask OpenMP for. OpenMP ends the process if it cannot start a thread. So when there is no room for
// more stacks, the parts are shared among the calling thread's last team, whose threads exist already.
int team_size_for(int parts) {
  constexpr size_t kMarginBytes = 1 << 20;
  [[gnu::tls_model("initial-exec")]] constinit thread_local int last_team = 1;
  if (parts > last_team && address_space_is_limited()) {
    const int new_threads = parts - last_team;
    if (!has_room_for(new_threads * (thread_stack_bytes() + kMarginBytes))) return last_team;
  }
  last_team = parts;
  return parts;
}

}  // namespace

int thread_limit() { return in_forked_child ? 1 : limit().load(std::memory_order_relaxed); }

void set_thread_limit(int count) { limit() = count; }

int threads_for(int64_t items, int64_t cost) {
  const double worthwhile = static_cast<double>(items) * static_cast<double>(cost) / kWorkPerThread;
  if (worthwhile < 2 || omp_in_parallel() != 0) return 1;
  return static_cast<int>(std::min({worthwhile, static_cast<double>(items), static_cast<double>(thread_limit())}));
}

void run_parts(int parts, void (*task)(const void* context, int part), const void* context) {
  std::exception_ptr failure;
#pragma omp parallel for num_threads(team_size_for(parts)) schedule(static)
  for (int part = 0; part < parts; ++part) {
    try {
      task(context, part);
    } catch (...) {  // An exception that left the parallel region would end the process.
#pragma omp critical(tapeflow_failure)
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tapeflow::kernels
