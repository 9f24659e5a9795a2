// What the process may use of the machine, from folders that stand for /sys and /proc.
#include "kernels/runtime/processors.hpp"

#include <sched.h>

#include <map>
#include <thread>

#include "test/support/catch.hpp"
#include "test/support/child_process.hpp"
#include "test/support/scratch_folder.hpp"

namespace kernels = tapeflow::kernels;

namespace {

using Files = std::map<std::string, std::string>;

void write_all(const ScratchFolder& root, const Files& files) {
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories(std::filesystem::path(root.path(name)).parent_path());
    root.write(name, text);
  }
}

std::optional<int> quota_given(const Files& files) {
  const ScratchFolder root;
  write_all(root, files);
  return kernels::cpu_quota(root.path(""));
}

}  // namespace

TEST_CASE("the hardware threads of a core count once") {
  const ScratchFolder root;
  write_all(root, {{"sys/devices/system/cpu/cpu0/topology/thread_siblings_list", "0,2\n"},
                   {"sys/devices/system/cpu/cpu1/topology/thread_siblings_list", "1,3\n"},
                   {"sys/devices/system/cpu/cpu2/topology/thread_siblings_list", "0,2\n"},
                   {"sys/devices/system/cpu/cpu3/topology/thread_siblings_list", "1,3\n"}});
  CHECK(kernels::count_cores({0, 1, 2, 3}, root.path("")) == 2);
  CHECK(kernels::count_cores({0, 2}, root.path("")) == 1);
  CHECK(kernels::count_cores({2, 3}, root.path("")) == 2);
  CHECK(kernels::count_cores({7, 8, 9}, root.path("")) == 3);
}

TEST_CASE("the quota is the tightest of the group's and its ancestors'") {
  CHECK(quota_given({}) == std::nullopt);
  CHECK(quota_given({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}) == std::nullopt);
  CHECK(quota_given({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "50000 100000\n"}}) == 1);
  CHECK(quota_given({{"proc/self/cgroup", "0::/pod/job\n"},
                     {"sys/fs/cgroup/pod/cpu.max", "250000 100000\n"},
                     {"sys/fs/cgroup/pod/job/cpu.max", "800000 100000\n"},
                     {"sys/fs/cgroup/other/cpu.max", "100000 100000\n"}}) == 3);
}

TEST_CASE("version 1 of control groups has a quota too") {
  const auto with_quota = [](const char* quota) {
    return quota_given({{"proc/self/cgroup", "5:cpuset:/docker/1f\n4:cpu,cpuacct:/docker/1f\n0::/\n"},
                        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", quota},
                        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"}});
  };
  CHECK(with_quota("200000\n") == 2);
  CHECK(with_quota("-1\n") == std::nullopt);
}

TEST_CASE("a pinned thread sees the CPUs of the whole process") {
  const std::vector<int> cpus = kernels::allowed_cpus();
  std::vector<int> seen;
  std::jthread([&] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpus[0], &one);
    if (sched_setaffinity(0, sizeof(one), &one) == 0) seen = kernels::allowed_cpus();
  }).join();
  CHECK(seen == cpus);
}

TEST_CASE("the library's own variable comes before OpenMP's") {
  const std::string failure = failure_in_child([](const Announce&) {
    const auto threads_given = [](const char* own, const char* of_openmp) {
      setenv("TAPEFLOW_NUM_THREADS", own, /*replace=*/1);
      setenv("OMP_NUM_THREADS", of_openmp, /*replace=*/1);
      return kernels::threads_in_environment();
    };
    demand(threads_given("3", "5") == 3, "both");
    demand(threads_given("", "5,2") == 5, "a list");
    demand(threads_given("0", "many") == std::nullopt, "neither");
  });
  CHECK(failure.empty());
}
