// The profiler and tf::benchmark.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/measure/benchmark.hpp"
#include "tapeflow/measure/profiler.hpp"
#include "tapeflow/train/optimizers.hpp"
#include "test/support/expect.hpp"
#include "test/support/plan_passes.hpp"
#include "test/support/scratch_folder.hpp"

namespace {

struct Phase {
  bool backward;
  bool traced;
};

tf::Tensor slope(const tf::Tensor& x) {
  tf::GradientTape tape;
  tape.watch(x);
  return tape.gradient(tf::matmul(x, x), x);
}

}  // namespace

TEST_CASE("the profiler counts calls and bytes by op, shape, direction and mode") {
  const WithoutSmallPrograms each_op_shows;
  const tf::Tensor x = tf::ones({4, 4});
  constexpr int64_t kMatrixBytes = 4 * 4 * sizeof(float);
  const auto traced = tf::function(slope);
  traced(x);
  tf::Profiler profiler;
  expect_error([] { tf::Profiler second; }, {"Profiler"});
  slope(x);
  slope(x);
  traced(x);
  profiler.stop();
  slope(x);

  const auto calls = [&](Phase phase) {
    int64_t count = 0;
    for (const tf::ProfileEntry& entry : profiler.entries()) {
      if (!entry.op.starts_with("MatMul") || entry.backward != phase.backward || entry.traced != phase.traced) continue;
      count += entry.calls;
      if (entry.op == "MatMul") CHECK(entry.bytes == entry.calls * 3 * kMatrixBytes);
    }
    return count;
  };
  CHECK(calls({.backward = false, .traced = false}) == 2);
  CHECK(calls({.backward = true, .traced = false}) == 4);
  CHECK(calls({.backward = false, .traced = true}) == 0);  // The plan drops the product, whose value is not used.
  CHECK(calls({.backward = true, .traced = true}) == 2);
  CHECK(profiler.table().find("float32[4, 4] float32[4, 4]") != std::string::npos);
  CHECK(profiler.table().find("eager backward") != std::string::npos);
  CHECK(profiler.table().find("forward") == std::string::npos);  // The other ops may be an optimizer's, too.

  const ScratchFolder folder;
  profiler.save_chrome_trace(folder.path("trace.json"));
  const auto events = nlohmann::json::parse(folder.read("trace.json"))["traceEvents"];
  const auto is_product = [](const nlohmann::json& event) { return event["name"] == "MatMul" && event["ph"] == "X"; };
  CHECK(std::count_if(events.begin(), events.end(), is_product) == 7);
}

TEST_CASE("the profiler sees eager updates, and does not change them") {
  const auto check = [](const auto& profiled, const auto& plain, const std::string& op) {
    const tf::Variable w(tf::ones({4, 4}));
    const tf::Variable twin(tf::ones({4, 4}));
    plain.minimize([&] { return tf::matmul(twin, twin); }, {twin});
    tf::Profiler profiler;
    profiled.minimize([&] { return tf::matmul(w, w); }, {w});
    const std::vector<tf::ProfileEntry> entries = profiler.entries();
    const auto is_update = [&](const tf::ProfileEntry& entry) { return entry.op == op && entry.calls == 1; };
    CHECK(std::count_if(entries.begin(), entries.end(), is_update) == 1);
    expect_close(w, twin, 0);
  };
  check(tf::train::Adam(), tf::train::Adam(), "UpdateAdam");
  check(tf::train::Momentum(), tf::train::Momentum(), "UpdateMomentum");
  check(tf::train::RMSProp(), tf::train::RMSProp(), "UpdateRMSProp");
}

TEST_CASE("benchmark warms up, takes its samples and orders its figures") {
  int64_t calls = 0;
  const tf::BenchmarkResult result =
      tf::benchmark([&] { ++calls; }, {.warm_up_calls = 5, .seconds = 0, .min_samples = 9});
  CHECK(result.samples == 9);
  const int64_t calls_to_calibrate = 2 * result.calls_per_sample - 1;  // 1 + 2 + 4 + ... + calls_per_sample
  CHECK(calls == 5 + calls_to_calibrate + 9 * result.calls_per_sample);
  CHECK(result.min <= result.lower_quartile);
  CHECK(result.lower_quartile <= result.median);
  CHECK(result.median <= result.upper_quartile);
  const tf::BenchmarkResult example{
      .median = 2e-3, .min = 5e-7, .lower_quartile = 1.5e-5, .upper_quartile = 2, .samples = 7, .calls_per_sample = 1};
  CHECK(to_string(example) == "2 ms (quartiles 15 us to 2 s, least 500 ns; 7 samples)");
  expect_error([] { tf::benchmark([] {}, {.min_samples = 0}); }, {"benchmark"});
}
