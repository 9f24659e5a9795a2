// Timing for the benchmarks that are scripts.
#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

/// The median of `rounds` timings, each of `calls` calls, in microseconds a call. One more round comes first, untimed.
double median_microseconds(int rounds, int calls, const auto& work) {
  std::vector<double> times;
  for (int round = 0; round <= rounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) work();
    const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
    if (round > 0) times.push_back(elapsed.count() / calls);
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}
