#include "tapeflow/measure/benchmark.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <ostream>
#include <vector>

#include "lib/core/errors/fail.hpp"
#include "tapeflow/context.hpp"

namespace tapeflow {
namespace {

// Reading the clock takes about 30 ns, which is under 0.2% of a sample of this length.
constexpr double kLeastSampleSeconds = 20e-6;

double seconds_for(const std::function<void()>& body, int64_t calls) {
  const auto start = std::chrono::steady_clock::now();
  for (int64_t call = 0; call < calls; ++call) body();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Three digits, in the smallest unit in which they do not round up to 1000.
std::string time_text(double seconds) {
  if (seconds < 999.5e-9) return fmt::format("{:.3g} ns", seconds * 1e9);
  if (seconds < 999.5e-6) return fmt::format("{:.3g} us", seconds * 1e6);
  if (seconds < 999.5e-3) return fmt::format("{:.3g} ms", seconds * 1e3);
  return fmt::format("{:.3g} s", seconds);
}

}  // namespace

BenchmarkResult benchmark(const std::function<void()>& body, const BenchmarkOptions& options) {
  if (!body) fail("benchmark: the body is an empty function");
  if (!executing_eagerly()) {
    fail("benchmark: in a graph or a trace it would time the building of nodes; call it eagerly");
  }
  if (options.warm_up_calls < 0 || options.min_samples < 1 || !std::isfinite(options.seconds) || options.seconds < 0) {
    fail("benchmark: cannot take {} warm-up calls, then {} samples or more in {} seconds", options.warm_up_calls,
         options.min_samples, options.seconds);
  }

  seconds_for(body, options.warm_up_calls);
  int64_t calls = 1;
  while (seconds_for(body, calls) < kLeastSampleSeconds) calls *= 2;

  std::vector<double> samples;
  double spent = 0;
  while (spent < options.seconds || std::ssize(samples) < options.min_samples) {
    const double seconds = seconds_for(body, calls);
    samples.push_back(seconds / static_cast<double>(calls));
    spent += seconds;
  }

  std::sort(samples.begin(), samples.end());
  const size_t count = samples.size();
  return {.median = samples[count / 2],
          .min = samples[0],
          .lower_quartile = samples[count / 4],
          .upper_quartile = samples[count * 3 / 4],
          .samples = std::ssize(samples),
          .calls_per_sample = calls};
}

std::string to_string(const BenchmarkResult& result) {
  return fmt::format("{} (quartiles {} to {}, least {}; {} samples)", time_text(result.median),
                     time_text(result.lower_quartile), time_text(result.upper_quartile), time_text(result.min),
                     result.samples);
}

std::ostream& operator<<(std::ostream& out, const BenchmarkResult& result) { return out << to_string(result); }

}  // namespace tapeflow
