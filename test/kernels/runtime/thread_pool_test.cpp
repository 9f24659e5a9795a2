// Jobs on the pool of workers. The cases that need a worker do nothing on a machine with one CPU.
#include "kernels/runtime/thread_pool.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <csignal>
#include <fstream>
#include <functional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/processors.hpp"
#include "test/support/catch.hpp"

namespace kernels = tapeflow::kernels;

namespace {

bool has_workers() { return kernels::allowed_cpus().size() > 1; }

/// Runs `action` on a worker, by keeping the caller in its own part until then.
void on_worker(const std::function<void()>& action) {
  std::atomic<bool> has_begun = false;
  kernels::parallel_parts(2, [&](int part) {
    if (part == 0) return has_begun.wait(false);
    has_begun = true;
    has_begun.notify_one();
    action();
  });
}

/// Runs jobs of many sizes, and gives whether each part ran once.
bool each_part_runs_once(int jobs) {
  for (int job = 0; job < jobs; ++job) {
    std::vector<int> runs(2 + job % 9);
    kernels::parallel_parts(static_cast<int>(runs.size()), [&](int part) { ++runs[part]; });
    if (std::ranges::count(runs, 1) != std::ssize(runs)) return false;
  }
  return true;
}

std::vector<std::string> threads_of_process() {
  std::vector<std::string> threads;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) threads.push_back(thread.path());
  std::ranges::sort(threads);
  return threads;
}

bool is_asleep(pid_t thread) {
  std::string number;
  std::string name;
  std::string state;
  std::ifstream("/proc/self/task/" + std::to_string(thread) + "/stat") >> number >> name >> state;
  return state == "S";
}

}  // namespace

TEST_CASE("each part runs once, also when several threads call at once", "[threads]") {
  CHECK(each_part_runs_once(20'000));
  std::atomic<int> successes = 0;
  {
    std::vector<std::jthread> callers(4);
    for (std::jthread& caller : callers) caller = std::jthread([&] { successes += each_part_runs_once(5000) ? 1 : 0; });
  }
  CHECK(successes == 4);
}

TEST_CASE("a job does not wait for workers that are busy", "[threads]") {
  if (!has_workers()) return;
  bool other_job_ended = false;
  on_worker([&] { std::jthread([&] { other_job_ended = each_part_runs_once(10); }).join(); });
  CHECK(other_job_ended);
}

TEST_CASE("a loop inside a part stays on its thread, whichever that is", "[threads]") {
  const int before = kernels::thread_limit();
  kernels::set_thread_limit(4);
  std::vector<int> threads(4);
  kernels::parallel_parts(4, [&](int part) { threads[part] = kernels::threads_for(100, kernels::kWorkPerThread); });
  CHECK(threads == std::vector{1, 1, 1, 1});
  CHECK(kernels::threads_for(100, kernels::kWorkPerThread) == 4);
  kernels::set_thread_limit(before);
}

TEST_CASE("the exception of the first part that throws reaches the caller", "[threads]") {
  const auto throw_from_third_on = [](int part) {
    if (part >= 2) throw std::runtime_error(std::to_string(part));
  };
  for (int job = 0; job < 100; ++job) CHECK_THROWS_WITH(kernels::parallel_parts(6, throw_from_third_on), "2");
  if (has_workers()) CHECK_THROWS_WITH(on_worker([] { throw std::runtime_error("on a worker"); }), "on a worker");
  CHECK(each_part_runs_once(10));
}

TEST_CASE("a worker rounds as the caller does", "[threads]") {
  if (!has_workers()) return;
  for (const int rounding : {FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(rounding);
    int on_the_worker = -1;
    on_worker([&] { on_the_worker = std::fegetround(); });
    CHECK(on_the_worker == rounding);
  }
}

TEST_CASE("a worker leaves the process's signals to the host", "[threads]") {
  if (!has_workers()) return;
  const auto blocks_interrupts = [] {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    return sigismember(&blocked, SIGINT) == 1;
  };
  bool worker_blocks = false;
  on_worker([&] { worker_blocks = blocks_interrupts(); });
  CHECK(worker_blocks);
  CHECK(!blocks_interrupts());
}

TEST_CASE("the workers stay, and sleep when there is no work", "[threads]") {
  if (!has_workers()) return;
  REQUIRE(each_part_runs_once(9));
  const std::vector<std::string> threads = threads_of_process();
  REQUIRE(each_part_runs_once(1000));
  CHECK(std::ranges::includes(threads, threads_of_process()));

  pid_t worker = 0;
  on_worker([&] { worker = gettid(); });
  for (int look = 0; look < 10'000 && !is_asleep(worker); ++look) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  CHECK(is_asleep(worker));
}
