// A mutex for process-wide state that stays usable in a forked child.
#pragma once

#include <pthread.h>

#include <mutex>

namespace tapeflow::kernels {

/// Returns the process's one mutex for the tag type `Guarded`. `fork` locks it and then unlocks it in both processes.
/// Otherwise the child could inherit it locked by a thread that does not exist there.
template <class Guarded>
std::mutex& fork_safe_mutex() {
  static constinit std::mutex mutex;
  // A child can finish a `call_once` that a fork interrupted, but would wait forever for a static's initialiser.
  static constinit std::once_flag registered;
  std::call_once(registered, [] {
    const auto lock = [] { mutex.lock(); };
    const auto unlock = [] { mutex.unlock(); };
    pthread_atfork(lock, unlock, unlock);
  });
  return mutex;
}

}  // namespace tapeflow::kernels
