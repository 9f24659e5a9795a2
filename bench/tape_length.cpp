// The time to record and differentiate a chain of scalar ops, for `compare.py --scaling`.
// Usage: tape_length OPS
#include <cstdio>
#include <cstdlib>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/measure/benchmark.hpp"

namespace tf = tapeflow;

int main(int argc, char** argv) {
  constexpr long kOpsPerLink = 4;
  const long links = argc == 2 ? std::atol(argv[1]) / kOpsPerLink : 0;
  if (links < 1) {
    std::fputs("usage: tape_length OPS, with at least 4 ops\n", stderr);
    return 2;
  }
  // The rate shrinks with the length, so that the values stay ordinary numbers.
  const tf::Tensor x = tf::constant(0.5F), rate = tf::constant(2.5F / static_cast<float>(links));
  float slope = 0;
  const auto step = [&] {
    tf::GradientTape tape;
    tape.watch(x);
    tape.watch(rate);
    tf::Tensor y = x;
    for (long i = 0; i < links; ++i) y = y + tf::sin(y * y) * rate;
    slope = tape.gradient(y, {x, rate})[0].dense().item<float>();
  };
  const tf::BenchmarkResult result = tf::benchmark(step, {.warm_up_calls = 1, .min_samples = 5});
  std::printf("{\"us_per_step\": %.1f, \"check\": %.6g}\n", result.median * 1e6, slope);
}
