// All costs here are in the unit of kernels/runtime/parallel.hpp, which is about an eighth of a nanosecond.
#include "lib/plan/slices/schedule.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/product/tile.hpp"
#include "kernels/runtime/parallel.hpp"
#include "lib/dispatch/op_access.hpp"
#include "lib/plan/loop_body.hpp"

namespace tapeflow {
namespace {

constexpr double kCostOfStep = 400;
constexpr double kCostOfFork = 16'000;
// For each element of a weight that a thread packs, or of a sum that it clears and hands over.
constexpr double kCostOfOwnCopy = 3;
// For each element of an input or output whose slices are not contiguous, and so are copied.
constexpr double kCostOfStaging = 3;
// Larger copies, such as those of a long loop's stacks, go through main memory and can double what a step needs.
constexpr double kMostStagedBytes = 32 << 20;

// The least work for which a thread gains more than it costs to send it the weights and to collect its sums.
constexpr double kLeastWorkOfShare = 100'000;

// A slice's largest value should have at most this size, so that a step finds its inputs in the L2 cache. But a slice
// is never so small that its fixed costs exceed that part of its work.
constexpr double kBytesOfCachedValue = 64 << 10;
constexpr double kMostOverhead = 0.015;

// The height of a tall slice is rounded up to a multiple of this, so that it fills the register tiles of products.
constexpr int64_t kTileRows = 12;

/// For the whole batch, and for one iteration if the step is in a loop.
struct StepCost {
  double work = 0;
  double cut_elements = 0;
  double shared_elements = 0;  // Of whole inputs and of sums, which every slice goes through.
  double iterations = 1;
};

double work_of(const Program& program, const Step& step, const StepSlicing& slicing, double cut_elements) {
  if (slicing.is_heavy()) {
    const bool is_float32 = program.dtype(step.outputs[0]) == float32;
    const int64_t lanes = is_float32 ? kernels::tile_kernels<float>().lanes : kernels::tile_kernels<double>().lanes;
    constexpr double kCostOfVectorMultiplyAdd = 1.5;
    return slicing.multiply_adds / static_cast<double>(lanes) * kCostOfVectorMultiplyAdd + cut_elements / 2;
  }
  if (!is_elementwise(*step.op)) return cut_elements;
  return static_cast<double>(program.size(step.outputs[0])) * behaviour(*step.op).loops().cost;
}

class RegionCost {
 public:
  explicit RegionCost(const Region& region) : units_(region.units) {
    add_steps(region.body, /*iterations=*/1);
    const Program& body = region.body.program;
    for (const std::vector<ValueId>& values : {body.arguments, body.results}) {
      for (const ValueId value : values) {
        const int axis = region.body.axes[value];
        const auto size = static_cast<double>(body.size(value));
        if (!is_cut(axis)) {
          cost_of_share_ += kCostOfOwnCopy * size;
        } else if (runs_in_slice(body.shape(value), axis) > 1) {
          cost_of_staging_ += kCostOfStaging * size;
          staged_bytes_ += static_cast<double>(body.bytes(value));
        }
      }
    }
  }

  /// The height of the slices that keep their values in cache, as far as their fixed costs allow.
  int64_t best_height() const {
    const auto units = static_cast<double>(units_);
    const double for_cache = units * kBytesOfCachedValue / largest_value_bytes_;
    const double for_overhead = units * cost_of_slice_ / (kMostOverhead * work_);
    return std::llround(std::clamp(std::max(for_cache, for_overhead), 1.0, units));
  }

  int most_shares(int threads) const {
    const double worthwhile = std::max(1.0, work_ / kLeastWorkOfShare);
    return static_cast<int>(std::min({worthwhile, static_cast<double>(units_), static_cast<double>(threads)}));
  }

  bool repays_slicing(int threads) const {
    const int shares = most_shares(threads);
    const double part_in_flight =
        std::min(1.0, static_cast<double>(shares * best_height()) / static_cast<double>(units_));
    if (staged_bytes_ * part_in_flight > kMostStagedBytes) return false;
    return shares == 1 ? cost_of_staging_ < work_ / 20 : time_in_shares(shares) <= time_step_by_step(threads);
  }

  bool repays_packing_each_time() const { return cost_of_share_ < work_ / 10; }

 private:
  double time_in_shares(int shares) const {
    const double tallest_share = std::ceil(static_cast<double>(units_) / shares);
    const double part = tallest_share / static_cast<double>(units_);
    return (work_ + cost_of_staging_) * part + cost_of_slice_ + cost_of_share_ + kCostOfFork;
  }

  /// The time without slices. Each step then forks by itself, and its data move between the cores' caches.
  double time_step_by_step(int threads) const {
    double time = 0;
    for (const StepCost& step : steps_) {
      const double helpers = std::min<double>(threads, step.work / kernels::kWorkPerThread);
      const double moved = step.cut_elements + step.shared_elements;
      time += step.iterations * (helpers < 2 ? step.work + moved : (step.work + moved) / helpers + kCostOfFork);
    }
    return time;
  }

  void add_steps(const SlicedProgram& sliced, double iterations) {
    for (size_t position = 0; position < sliced.steps.size(); ++position) {
      const Step& step = sliced.program.steps[position];
      const StepSlicing& slicing = sliced.steps[position];
      if (slicing.loop_body != nullptr) {
        add_steps(*slicing.loop_body, iterations * static_cast<double>(step.loop_body->iterations));
      } else if (step.kind != Step::Kind::alias) {
        add_step(sliced, step, slicing, iterations);
      }
    }
  }

  void add_step(const SlicedProgram& sliced, const Step& step, const StepSlicing& slicing, double iterations) {
    const Program& program = sliced.program;
    StepCost cost{.iterations = iterations};
    const auto count = [&](ValueId value) {
      const auto size = static_cast<double>(program.size(value));
      if (is_cut(sliced.axes[value])) {
        cost.cut_elements += size;
        largest_value_bytes_ = std::max(largest_value_bytes_, static_cast<double>(program.bytes(value)));
      } else {
        cost.shared_elements += size;
      }
    };
    std::ranges::for_each(step.inputs, count);
    std::ranges::for_each(step.outputs, count);
    // A step with no sliced value costs a slice nothing. An addition of two sums is fused into the product before it,
    // and a step on weights alone is hoisted.
    if (cost.cut_elements == 0) return;

    cost.work = work_of(program, step, slicing, cost.cut_elements);
    work_ += iterations * cost.work;
    cost_of_slice_ += iterations * (kCostOfStep + cost.shared_elements);
    steps_.push_back(cost);
  }

  int64_t units_;
  std::vector<StepCost> steps_;
  double work_ = 1;
  double cost_of_slice_ = 0;
  double cost_of_share_ = 0;
  double cost_of_staging_ = 0;
  double staged_bytes_ = 0;
  double largest_value_bytes_ = 1;
};

/// Cuts the units [begin, end) into slices of about that height. At most the last one differs from the others.
Share share_of(int64_t begin, int64_t end, int64_t best_height) {
  const int64_t units = end - begin;
  const int64_t slices = std::max<int64_t>(1, (units + best_height / 2) / best_height);
  int64_t height = (units + slices - 1) / slices;
  if (units % slices != 0 && height > 4 * kTileRows) height = (height + kTileRows - 1) / kTileRows * kTileRows;

  Share share = {{.first_unit = begin, .height = height, .count = units / height}};
  const int64_t rest = units % height;
  if (rest > 0) share.push_back({.first_unit = end - rest, .height = rest, .count = 1});
  return share;
}

}  // namespace

Schedule schedule_for(const Region& region, int threads) {
  const RegionCost cost(region);
  if (!cost.repays_slicing(threads)) return unsliced_schedule(region);

  const int shares = cost.most_shares(threads);
  Schedule schedule;
  for (int share = 0; share < shares; ++share) {
    const int64_t begin = kernels::start_of_part(region.units, share, shares);
    const int64_t end = kernels::start_of_part(region.units, share + 1, shares);
    schedule.push_back(share_of(begin, end, cost.best_height()));
  }
  return schedule;
}

Schedule unsliced_schedule(const Region& region) { return {share_of(0, region.units, region.units)}; }

bool is_worth_slicing(const Region& region, bool is_in_loop) {
  const RegionCost cost(region);
  if (is_in_loop && !cost.repays_packing_each_time()) return false;
  return cost.most_shares(kernels::kMaxThreads) > 1;
}

}  // namespace tapeflow
