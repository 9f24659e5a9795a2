// Splitting loops among threads.
#include "kernels/runtime/parallel.hpp"

#include <algorithm>
#include <vector>

#include "test/support/catch.hpp"

namespace kernels = tapeflow::kernels;

TEST_CASE("a parallel loop visits every item once", "[threads]") {
  const int before = kernels::thread_limit();
  kernels::set_thread_limit(GENERATE(1, 2, 3));
  std::vector<int> visits(1001);
  kernels::parallel_for(1001, kernels::kWorkPerThread, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) ++visits[i];
  });
  kernels::set_thread_limit(before);
  CHECK(std::count(visits.begin(), visits.end(), 1) == 1001);
}

TEST_CASE("short loops stay on one thread") { CHECK(kernels::threads_for(/*items=*/100, /*cost=*/1) == 1); }
