// A lock for state that belongs to the whole process.
#pragma once

#include <pthread.h>

#include <mutex>

namespace tapeflow::kernels {

/// One mutex for each `Guarded` type. A fork waits for it, since in the child no thread would be left to unlock it.
template <class Guarded>
std::mutex& fork_safe_mutex() {
  static constinit std::mutex mutex;
  const auto unlock = [] { mutex.unlock(); };
  [[maybe_unused]] static const int registered = pthread_atfork([] { mutex.lock(); }, unlock, unlock);
  return mutex;
}

}  // namespace tapeflow::kernels
