// The memory of a long training run does not grow.
#include <unistd.h>

#include <fstream>
#include <functional>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/train/optimizers.hpp"
#include "test/support/child_process.hpp"
#include "test/support/expect.hpp"

namespace {

using tf::Tensor;

int64_t resident_kib() {
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  REQUIRE(resident_pages > 0);
  return resident_pages * sysconf(_SC_PAGESIZE) / 1024;
}

/// How much the process grows over the last nine tenths of the steps, by when the caches are full.
int64_t growth_kib(int64_t steps, const std::function<void(int64_t)>& step) {
  for (int64_t i = 0; i < steps / 10; ++i) step(i);
  const int64_t settled = resident_kib();
  for (int64_t i = steps / 10; i < steps; ++i) step(i);
  return resident_kib() - settled;
}

struct Regression {
  tf::Variable weights{tf::zeros({4, 1})};
  tf::train::Adam optimizer;

  Tensor operator()(const Tensor& x) const {
    return optimizer.minimize([&] { return tf::reduce_sum(tf::square(tf::matmul(x, weights) - 1)); }, {weights});
  }
};

std::function<Tensor(const Tensor&)> step_of(const Regression& model, bool traced) {
  if (traced) return tf::function(model);
  return model;
}

}  // namespace

TEST_CASE("a million training steps keep resident memory flat") {
  if (kSanitized) return;  // Sanitizers keep freed memory in quarantine.
  const bool traced = GENERATE(false, true);
  const Regression model;
  const auto step = step_of(model, traced);
  const Tensor x = tf::ones({2, 4});
  // A leak of one byte in each step would be 879 KiB.
  CHECK(growth_kib(1'000'000, [&](int64_t) { step(x); }) < 512);
  CHECK(model.optimizer.iterations() == 1'000'000);
  CHECK(step(x).item<float>() < 1e-4);
}

TEST_CASE("training on ever-changing shapes keeps resident memory flat") {
  if (kSanitized) return;
  const bool traced = GENERATE(false, true);
  const auto step = step_of(Regression(), traced);
  // No batch size repeats, and large and small ones are mixed. Caching a block for each size would take 190 MiB.
  constexpr int64_t kSizes = 5003;
  CHECK(growth_kib(kSizes, [&](int64_t i) { step(tf::ones({1 + i * 1009 % kSizes, 4})); }) < 4096);
}
