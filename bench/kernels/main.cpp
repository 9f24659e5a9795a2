// `tapeflow bench`: runs the cases with Google Benchmark, and prints each one's share of this machine's peak.
#include <benchmark/benchmark.h>
#include <cblas.h>
#include <fmt/format.h>
#include <regex.h>

#include <algorithm>
#include <cstdio>
#include <map>

#include "bench/kernels/cases.hpp"
#include "bench/kernels/peak.hpp"
#include "bench/kernels/sweep.hpp"
#include "tapeflow/error.hpp"
#include "tapeflow/measure/runtime.hpp"

namespace tapeflow::bench {
namespace {

constexpr int kRepetitions = 5;

std::vector<Case> matching(std::vector<Case> cases, const std::string& filter) {
  if (filter.empty()) return cases;
  regex_t pattern;
  if (regcomp(&pattern, filter.c_str(), REG_EXTENDED | REG_NOSUB) != 0) {
    throw Error(fmt::format("the filter {} is not a regular expression", filter));
  }
  std::erase_if(cases, [&](const Case& one) { return regexec(&pattern, one.name.c_str(), 0, nullptr, 0) != 0; });
  regfree(&pattern);
  if (cases.empty()) throw Error(fmt::format("no name matches {}; --list prints the names", filter));
  return cases;
}

// Google Benchmark runs a case many times in a row. This keeps the case's operands between those runs, and measures
// each peak only once.
class Runner {
 public:
  explicit Runner(const Options& options)
      : threads_(options.threads), peak_flops_(peak_flops(options.dtype, options.threads)) {}

  double arithmetic_peak() const { return peak_flops_; }

  void run(::benchmark::State& state, const Case& one) {
    if (&one != current_) prepare(one);
    while (state.KeepRunningBatch(one.work.ops_per_call)) body_();

    const bool arithmetic = one.work.flops > 0;
    const double amount = arithmetic ? one.work.flops : static_cast<double>(one.work.traffic.bytes());
    const double peak = arithmetic ? peak_flops_ : bandwidths_.at(one.work.traffic);
    constexpr auto kPerSecond = ::benchmark::Counter::kIsIterationInvariantRate;
    state.counters[arithmetic ? "flops_per_second" : "bytes_per_second"] = {amount, kPerSecond};
    state.counters["share_of_peak"] = {amount / peak, kPerSecond};
    state.counters["peak"] = peak;
  }

 private:
  void prepare(const Case& one) {
    body_ = nullptr;  // Frees the last case's operands first.
    if (one.work.flops == 0 && !bandwidths_.contains(one.work.traffic)) {
      bandwidths_[one.work.traffic] = peak_bandwidth(one.work.traffic, threads_);
    }
    body_ = one.prepare();
    body_();  // A warm-up, which traces any function and touches the memory.
    current_ = &one;
  }

  int threads_;
  double peak_flops_;
  std::map<Traffic, double> bandwidths_;
  const Case* current_ = nullptr;
  Body body_;
};

std::string duration_text(double nanoseconds) {
  if (nanoseconds < 1e3) return fmt::format("{:.1f} ns", nanoseconds);
  if (nanoseconds < 1e6) return fmt::format("{:.2f} us", nanoseconds / 1e3);
  return fmt::format("{:.2f} ms", nanoseconds / 1e6);
}

class Table final : public ::benchmark::BenchmarkReporter {
 public:
  explicit Table(const std::vector<Case>& cases) {
    for (const Case& one : cases) name_width_ = std::max(name_width_, one.name.size());
  }

  bool ReportContext(const Context& /*context*/) override {
    print_row("case", "time", "spread", "rate", "of peak");
    return true;
  }

  void ReportRuns(const std::vector<Run>& runs) override {
    std::map<std::string, const Run*> statistics;
    for (const Run& run : runs) statistics[run.aggregate_name] = &run;
    const Run& median = *statistics.at("median");
    const Run& mean = *statistics.at("mean");
    const Run& deviation = *statistics.at("stddev");

    const double spread = deviation.GetAdjustedRealTime() / mean.GetAdjustedRealTime();
    const std::string rate = median.counters.contains("flops_per_second")
                                 ? fmt::format("{:.1f} GFLOP/s", median.counters.at("flops_per_second") / 1e9)
                                 : fmt::format("{:.1f} GB/s   ", median.counters.at("bytes_per_second") / 1e9);
    print_row(median.run_name.function_name, duration_text(median.GetAdjustedRealTime()),
              fmt::format("{:.0f}%", 100 * spread), rate,
              fmt::format("{:.0f}%", 100 * median.counters.at("share_of_peak")));
  }

 private:
  using Cell = std::string_view;
  void print_row(Cell name, Cell time, Cell spread, Cell rate, Cell share) const {
    fmt::print("{:<{}} {:>10} {:>7} {:>15} {:>8}\n", name, name_width_, time, spread, rate, share);
    std::fflush(stdout);
  }

  size_t name_width_ = 0;
};

void start_google_benchmark(const Options& options) {
  static char program[] = "tapeflow bench";  // Google Benchmark keeps the pointer.
  std::string json_flag = "--benchmark_out=" + options.json;
  char* arguments[] = {program, json_flag.data(), nullptr};
  int count = options.json.empty() ? 1 : 2;
  ::benchmark::Initialize(&count, arguments);
}

void describe_setting(const Options& options, double peak) {
  const std::pair<const char*, std::string> facts[] = {
      {"tapeflow", version()},
      {"simd_target", simd_target()},
      {"openblas_kernel", blas_kernel()},
      {"dtype", to_string(options.dtype)},
      {"threads", std::to_string(options.threads)},
      {"peak_gflops", fmt::format("{:.1f}", peak / 1e9)},
  };
  for (const auto& [name, value] : facts) {
    ::benchmark::AddCustomContext(name, value);
    fmt::print("{:<16} {}\n", name, value);
  }
  fmt::print("\n");
}

void run(const Options& options) {
  const std::vector<Case> cases = matching(make_cases(options), options.filter);
  if (options.list) {
    for (const Case& one : cases) fmt::print("{}\n", one.name);
    return;
  }

  set_num_threads(options.threads);
  openblas_set_num_threads(options.threads);
  start_google_benchmark(options);
  Runner runner(options);
  describe_setting(options, runner.arithmetic_peak());
  if (options.sweep) {
    run_sweep(cases, options.seconds, runner.arithmetic_peak());
    return;
  }

  for (const Case& one : cases) {
    ::benchmark::RegisterBenchmark(one.name.c_str(), [&](::benchmark::State& state) { runner.run(state, one); })
        ->MinTime(options.seconds / kRepetitions)
        ->Repetitions(kRepetitions)
        ->ReportAggregatesOnly()
        ->UseRealTime();
  }
  Table table(cases);
  ::benchmark::RunSpecifiedBenchmarks(&table);
  ::benchmark::Shutdown();
}

}  // namespace
}  // namespace tapeflow::bench

int main(int argc, char** argv) {
  try {
    tapeflow::bench::run(tapeflow::bench::read_options({argv + 1, argv + argc}));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tapeflow bench: %s\n", error.what());
    return 1;
  }
}
