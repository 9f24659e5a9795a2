// Timing a piece of code.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#pragma GCC visibility push(default)
namespace tapeflow {

/// The options of `benchmark`.
struct BenchmarkOptions {
  int warm_up_calls = 3;  ///< Not timed: they trace functions, and fill the caches and the pool.
  double seconds = 0.5;   ///< How long to go on taking samples.
  int min_samples = 11;   ///< How many to take even if that lasts longer.
};

/// Seconds for one call.
struct BenchmarkResult {
  double median = 0;             ///< Among the samples.
  double min = 0;                ///< The fastest sample's.
  double lower_quartile = 0;     ///< Half of the samples lie between the two quartiles.
  double upper_quartile = 0;     ///< A quarter of them are slower.
  int64_t samples = 0;           ///< How many were taken.
  int64_t calls_per_sample = 0;  ///< Above 1 where one call is too short for the clock.
};

/// Calls `body` again and again, and times it. Ops always run, so its result need not be used.
BenchmarkResult benchmark(const std::function<void()>& body, const BenchmarkOptions& options = {});

/// As in "12.3 us (quartiles 12.1 us to 12.6 us, least 12 us; 4000 samples)".
std::string to_string(const BenchmarkResult& result);

}  // namespace tapeflow
#pragma GCC visibility pop
