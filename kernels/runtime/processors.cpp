#include "kernels/runtime/processors.hpp"

#include <sched.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <fstream>
#include <set>
#include <string>

namespace tapeflow::kernels {
namespace {

namespace fs = std::filesystem;

// Linux is built for at most 8,192 CPUs, and refuses a mask that is too short for the machine.
constexpr int kMostCpus = 8192;

void add_allowed_cpus(pid_t thread, std::set<int>& cpus) {
  cpu_set_t mask[kMostCpus / CPU_SETSIZE];
  if (sched_getaffinity(thread, sizeof(mask), mask) != 0) return;
  for (int cpu = 0; cpu < kMostCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof(mask), mask)) cpus.insert(cpu);
  }
}

/// In version 2 of control groups, one file holds the quota and the period. No quota is "max" there, and -1 in
/// version 1.
std::optional<int> quota_of_group(const fs::path& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, INT_MAX));
}

}  // namespace

std::vector<int> allowed_cpus() {
  // Affinity belongs to each thread, and the one that asks may have been pinned.
  std::set<int> cpus;
  add_allowed_cpus(/*thread=*/0, cpus);
  std::error_code no_proc;
  for (const fs::directory_entry& thread : fs::directory_iterator("/proc/self/task", no_proc)) {
    add_allowed_cpus(std::atoi(thread.path().filename().c_str()), cpus);
  }
  if (cpus.empty()) cpus.insert(0);
  return {cpus.begin(), cpus.end()};
}

int count_cores(const std::vector<int>& cpus, const fs::path& root) {
  std::set<int> first_siblings;
  for (const int cpu : cpus) {
    const fs::path folder = root / "sys/devices/system/cpu" / ("cpu" + std::to_string(cpu));
    int first = 0;
    const bool is_described = static_cast<bool>(std::ifstream(folder / "topology/thread_siblings_list") >> first);
    first_siblings.insert(is_described ? first : cpu);
  }
  return static_cast<int>(first_siblings.size());
}

std::optional<int> cpu_quota(const fs::path& root) {
  std::optional<int> tightest;
  const auto consider = [&](const fs::path& folder) {
    const std::optional<int> quota = quota_of_group(folder);
    if (quota && (!tightest || *quota < *tightest)) tightest = quota;
  };

  // Each line is "number:controllers:group". Version 2 names no controllers.
  std::ifstream groups(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string group;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, group)) {
    const bool controls_cpu = controllers.empty() || ("," + controllers + ",").find(",cpu,") != std::string::npos;
    if (!controls_cpu) continue;
    // A container may see its own group at the top, and none of the folders that its name has.
    fs::path folder = root / "sys/fs/cgroup" / controllers;
    consider(folder);
    for (const fs::path& name : fs::path(group).relative_path()) {
      folder /= name;
      consider(folder);
    }
  }
  return tightest;
}

int usable_cores() { return std::min(count_cores(allowed_cpus()), cpu_quota().value_or(INT_MAX)); }

std::optional<int> threads_in_environment() {
  for (const char* name : {"TAPEFLOW_NUM_THREADS", "OMP_NUM_THREADS"}) {
    const char* text = std::getenv(name);
    // OpenMP allows a list, whose first number is for the outermost level.
    const long count = text == nullptr ? 0 : std::strtol(text, nullptr, 10);
    if (count > 0) return static_cast<int>(std::min<long>(count, INT_MAX));
  }
  return std::nullopt;
}

}  // namespace tapeflow::kernels
