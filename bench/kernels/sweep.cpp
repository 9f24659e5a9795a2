#include "bench/kernels/sweep.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <limits>

#include "tapeflow/error.hpp"

namespace tapeflow::bench {
namespace {

// Below this an op's dispatch would count, which the call of OpenBLAS does not have.
constexpr double kLeastMultiplyAdds = 1 << 17;
constexpr double kMostMultiplyAdds = 1 << 30;

constexpr double kLeastRatio = 0.95;
constexpr int kRounds = 10;

/// The time of one call, from as many as fit in `seconds`.
double time_of(const Body& body, double seconds) {
  const auto start = std::chrono::steady_clock::now();
  std::chrono::duration<double> elapsed{};
  int calls = 0;
  while (elapsed.count() < seconds) {
    body();
    ++calls;
    elapsed = std::chrono::steady_clock::now() - start;
  }
  return elapsed.count() / calls;
}

struct Times {
  double tapeflow = std::numeric_limits<double>::infinity();
  double openblas = std::numeric_limits<double>::infinity();
};

/// The two take turns, and each keeps its best round, so that a busy moment of the machine counts against neither.
Times race(const Body& tapeflow, const Body& openblas, double seconds) {
  Times best;
  for (int round = 0; round < kRounds; ++round) {
    best.tapeflow = std::min(best.tapeflow, time_of(tapeflow, seconds / (2 * kRounds)));
    best.openblas = std::min(best.openblas, time_of(openblas, seconds / (2 * kRounds)));
  }
  return best;
}

std::string_view without_contender(std::string_view name) { return name.substr(0, name.rfind('/')); }

}  // namespace

std::vector<Extents> sweep_shapes() {
  constexpr int64_t kExtents[] = {3, 10, 17, 32, 64, 100, 256, 784, 2048};
  // Every fourth of the combinations. Four does not divide the number of extents, so every pair of them occurs.
  constexpr int kStride = 4;

  std::vector<Extents> shapes;
  int number = 0;
  for (const int64_t m : kExtents) {
    for (const int64_t k : kExtents) {
      for (const int64_t n : kExtents) {
        const auto multiply_adds = static_cast<double>(m * k * n);
        const bool has_fitting_size = multiply_adds >= kLeastMultiplyAdds && multiply_adds <= kMostMultiplyAdds;
        if (number % kStride == 0 && has_fitting_size) shapes.push_back({m, k, n});
        ++number;
      }
    }
  }
  return shapes;
}

void run_sweep(const std::vector<Case>& cases, double seconds, double peak_flops) {
  fmt::print("{:<34} {:>9} {:>9} {:>7}\n", "share of peak", "tapeflow", "openblas", "ratio");
  std::vector<double> ratios;
  for (size_t i = 0; i + 1 < cases.size(); ++i) {
    const std::string_view product = without_contender(cases[i].name);
    if (product != without_contender(cases[i + 1].name)) continue;

    const Times times = race(cases[i].prepare(), cases[i + 1].prepare(), seconds);
    const double seconds_at_peak = cases[i].work.flops / peak_flops;
    ratios.push_back(times.openblas / times.tapeflow);
    fmt::print("{:<34} {:>8.0f}% {:>8.0f}% {:>7.2f}{}\n", product, 100 * seconds_at_peak / times.tapeflow,
               100 * seconds_at_peak / times.openblas, ratios.back(), ratios.back() < kLeastRatio ? "  slower" : "");
    std::fflush(stdout);
  }
  if (ratios.empty()) throw Error("--sweep: the filter leaves no product with both of its contenders");

  std::ranges::sort(ratios);
  const auto slower = std::ranges::count_if(ratios, [](double ratio) { return ratio < kLeastRatio; });
  fmt::print("\n{} products, {} of them over 5% slower than OpenBLAS; ratios from {:.2f} to {:.2f}, median {:.2f}\n",
             ratios.size(), slower, ratios.front(), ratios.back(), ratios[ratios.size() / 2]);
}

}  // namespace tapeflow::bench
