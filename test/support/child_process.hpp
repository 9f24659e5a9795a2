// Runs code in a forked child, so that a crash, a hang or a lowered limit does not reach the other tests.
#pragma once

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <functional>
#include <stdexcept>
#include <string>

/// Whether this is a sanitizer build, whose allocator ends the process when memory runs out.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kSanitized = true;
#elif defined(__has_feature)
constexpr bool kSanitized = __has_feature(address_sanitizer) || __has_feature(thread_sanitizer);
#else
constexpr bool kSanitized = false;
#endif

/// The assertion for code in a child process, where Catch's macros cannot report. It throws the message `otherwise`.
inline void demand(bool condition, const std::string& otherwise) {
  if (!condition) throw std::logic_error(otherwise);
}

/// Limits the process's address space to its present size plus `more_bytes`.
inline void limit_address_space(size_t more_bytes) {
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  rlimit limit{};
  getrlimit(RLIMIT_AS, &limit);
  limit.rlim_cur = pages * sysconf(_SC_PAGESIZE) + more_bytes;
  demand(pages > 0 && setrlimit(RLIMIT_AS, &limit) == 0, "cannot limit the address space");
}

/// Tells the parent what the child is about to do.
using Announce = std::function<void(const std::string&)>;

/// Runs `action` in a forked child. Gives an empty string if it returned, and otherwise its last announcement, followed
/// by the exception or signal that ended it.
inline std::string failure_in_child(const std::function<void(const Announce&)>& action, rlim_t cpu_seconds = 60) {
  constexpr size_t kNoteBytes = 4096;
  auto* note = static_cast<char*>(mmap(nullptr, kNoteBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  const Announce announce = [&](const std::string& text) { std::snprintf(note, kNoteBytes, "%s", text.c_str()); };
  std::fflush(nullptr);
  const pid_t child = fork();
  demand(child >= 0, "cannot fork");
  if (child == 0) {
    for (const int fatal : {SIGSEGV, SIGABRT, SIGFPE, SIGILL}) std::signal(fatal, SIG_DFL);  // Not Catch's handlers.
    const rlimit cpu{cpu_seconds, cpu_seconds};
    setrlimit(RLIMIT_CPU, &cpu);
    alarm(300);  // A deadlock takes no CPU time.
    try {
      action(announce);
    } catch (const std::exception& error) {
      announce(std::string(note) + ": " + error.what());
      _exit(1);
    }
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  const std::string said = note;
  munmap(note, kNoteBytes);
  if (status == 0) return "";
  return said + (WIFSIGNALED(status) ? std::string(": ") + strsignal(WTERMSIG(status)) : " (the child failed)");
}
