// What the process may use of the machine's processors.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

namespace tapeflow::kernels {

/// The numbers of the CPUs that any thread of the process may run on, in order. There is at least one.
std::vector<int> allowed_cpus();

/// How many physical cores those CPUs belong to. `root` is the folder that holds `sys` and `proc`.
int count_cores(const std::vector<int>& cpus, const std::filesystem::path& root = "/");

/// The tightest CPU quota of the process's control group and its ancestors, in CPUs, rounded up.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

/// How many threads can compute at full speed: the allowed cores, or the quota if that is less.
int usable_cores();

/// The number in TAPEFLOW_NUM_THREADS, or else in OMP_NUM_THREADS. One that is not positive counts as unset.
std::optional<int> threads_in_environment();

}  // namespace tapeflow::kernels
