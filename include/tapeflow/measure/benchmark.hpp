// Timing a piece of code.
//
// See docs/guide/profiling.md for examples.
#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <string>

#pragma GCC visibility push(default)
namespace tapeflow {

/// The options of `benchmark`.
struct BenchmarkOptions {
  int warm_up_calls = 3;  ///< The number of untimed calls at the start, which trace functions and fill caches.
  double seconds = 0.5;   ///< How long to go on taking samples.
  int min_samples = 11;   ///< How many samples to take even if that lasts longer than `seconds`.
};

/// What `benchmark` measured. Each sample is the mean time of one call, in seconds.
struct BenchmarkResult {
  double median = 0;             ///< The median of the samples.
  double min = 0;                ///< The fastest sample.
  double lower_quartile = 0;     ///< A quarter of the samples are faster than this.
  double upper_quartile = 0;     ///< A quarter of the samples are slower than this.
  int64_t samples = 0;           ///< How many samples were taken.
  int64_t calls_per_sample = 0;  ///< More than 1 if a single call is too short to time.
};

/// Calls `body` repeatedly and times it. The compiler cannot optimise an op away, so `body` need not use its results.
/// Throws inside a traced function.
BenchmarkResult benchmark(const std::function<void()>& body, const BenchmarkOptions& options = {});

/// Formats the result, as in "12.3 us (quartiles 12.1 us to 12.6 us, least 12 us; 4000 samples)".
std::string to_string(const BenchmarkResult& result);
/// Writes `to_string(result)`.
std::ostream& operator<<(std::ostream& out, const BenchmarkResult& result);

}  // namespace tapeflow
#pragma GCC visibility pop
