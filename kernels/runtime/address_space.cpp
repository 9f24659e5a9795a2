#include "kernels/runtime/address_space.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include <cstdio>

namespace tapeflow::kernels {
namespace {

bool has_limit(int resource) {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

bool never_overcommits() {
  constexpr char kNeverOvercommit = '2';
  std::FILE* setting = std::fopen("/proc/sys/vm/overcommit_memory", "re");
  if (setting == nullptr) return false;
  const bool never = std::fgetc(setting) == kNeverOvercommit;
  std::fclose(setting);
  return never;
}

}  // namespace

bool address_space_is_limited() {
  static const bool strict = never_overcommits();
  return strict || has_limit(RLIMIT_AS) || has_limit(RLIMIT_DATA);
}

bool has_room_for(size_t bytes) {
  void* trial = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (trial == MAP_FAILED) return false;
  munmap(trial, bytes);
  return true;
}

}  // namespace tapeflow::kernels
