#include "lib/plan/slices/scheduled_region.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/plan/offset_allocator.hpp"
#include "lib/plan/slices/slice_program.hpp"

namespace tapeflow {
namespace {

// The rounding error of a sum grows with the number of terms that are added in a row. So after this many slices, a
// thread sets its sums aside and starts new ones.
constexpr int64_t kSlicesPerSum = 64;

void copy_runs(std::byte* to, size_t to_stride, const std::byte* from, size_t from_stride, int64_t runs, size_t bytes) {
  for (int64_t run = 0; run < runs; ++run) std::memcpy(to + run * to_stride, from + run * from_stride, bytes);
}

/// Hides steps from the thread's profiler. The calling thread always runs the first share, but runs a later one only if
/// no worker has started it, and a profile should not depend on that race.
class Unobserved {
 public:
  Unobserved() : observer_(std::exchange(this_context.observer, nullptr)) {}
  Unobserved(const Unobserved&) = delete;
  ~Unobserved() { this_context.observer = observer_; }

 private:
  Observer* observer_;
};

}  // namespace

/// Scratch memory stays with its thread, and so in that core's cache. A block that is too large for any cache comes
/// from the pool instead, which counts it and can reuse it.
class WorkingMemory {
 public:
  explicit WorkingMemory(size_t bytes)
      : small_(bytes <= kMostScratchBytes ? static_cast<int64_t>(bytes) : 0),
        large_(bytes <= kMostScratchBytes ? nullptr : pool::make_block(bytes)) {}

  std::byte* data() const { return large_ == nullptr ? small_.data() : large_.get(); }

 private:
  static constexpr size_t kMostScratchBytes = 8 << 20;

  kernels::Scratch<std::byte> small_;
  pool::Block large_;
};

ScheduledRegion::ScheduledRegion(const Region& region, Schedule schedule, const BackendPointer& backend)
    : schedule_(std::move(schedule)) {
  repeats_ = std::ranges::any_of(schedule_, [](const Share& share) { return share.size() > 1 || share[0].count > 1; });
  for (const Share& share : schedule_) {
    for (const SliceRun& slices : share) {
      if (plans_.contains(slices.height)) continue;
      Program slice = slice_program(region, slices.height, backend);
      if (repeats_) prepare_to_repeat(region, slice);
      plans_.try_emplace(slices.height, std::move(slice));
    }
  }

  const int64_t tallest_slice = plans_.rbegin()->first;
  for (const ValueId argument : region.body.program.arguments) {
    if (argument == region.first_unit) continue;
    const Port& input = inputs_.emplace_back(port_for(region, argument, tallest_slice));
    if (input.axis == Slicing::kSummed && !is_one_slice()) zeros_.resize(std::max(zeros_.size(), input.bytes));
  }
  for (const ValueId result : region.body.program.results) {
    Port& output = outputs_.emplace_back(port_for(region, result, tallest_slice));
    if (output.axis == Slicing::kSummed) output.offset = append_aligned(sum_bytes_, output.bytes);
    if (output.axis == Slicing::kWhole) output.offset = append_aligned(staging_bytes_, output.bytes);
  }
}

ScheduledRegion::Port ScheduledRegion::port_for(const Region& region, ValueId value, int64_t tallest_slice) {
  const Program& body = region.body.program;
  Port port{.axis = region.body.axes[value], .dtype = body.dtype(value), .bytes = body.bytes(value)};
  if (!is_cut(port.axis) || is_one_slice() || port.bytes == 0) return port;

  port.runs = runs_in_slice(body.shape(value), port.axis);
  port.unit_bytes = port.bytes / port.runs / region.units;
  if (port.runs > 1) port.offset = append_aligned(staging_bytes_, port.runs * port.unit_bytes * tallest_slice);
  return port;
}

/// One thread's work on its share.
class ScheduledRegion::ShareRun {
 public:
  /// The share's sums go to `own_sums`, or, if that is null, to the step's outputs.
  ShareRun(const ScheduledRegion& region, Buffers buffers, std::byte* own_sums)
      : region_(region), buffers_(buffers), own_sums_(own_sums), staging_(region.staging_bytes_) {}

  void run(const Share& share) {
    const bool is_long = share[0].count >= kSlicesPerSum;
    const WorkingMemory earlier_sums(is_long ? region_.sum_bytes_ : 0);
    if (is_long) std::fill_n(earlier_sums.data(), region_.sum_bytes_, std::byte{0});
    earlier_sums_ = earlier_sums.data();

    if (region_.repeats_) for_each_sum([](const Port& port, std::byte* sum) { std::memset(sum, 0, port.bytes); });
    for (const SliceRun& slices : share) run_slices(slices);
    if (is_long) for_each_sum([&](const Port& port, std::byte* sum) { add_earlier(port, sum, sum); });
  }

 private:
  void run_slices(const SliceRun& slices) {
    const BoundPlan& plan = region_.plans_.at(slices.height);
    const WorkingMemory memory(plan.runner_bytes());
    BoundPlan::Runner runner(plan, memory.data());

    int64_t first_unit = slices.first_unit;
    bind_shared(runner, &first_unit);
    for (int64_t slice = 1; slice <= slices.count; ++slice) {
      bind_inputs(runner, first_unit, slices.height);
      bind_outputs(runner, first_unit);
      runner.run();
      unstage_outputs(first_unit, slices.height);
      if (slice % kSlicesPerSum == 0) set_sums_aside();
      first_unit += slices.height;
    }
  }

  /// Binds the arguments that stay at one address for all slices.
  void bind_shared(BoundPlan::Runner& runner, const int64_t* first_unit) const {
    int argument = 0;
    for (const Port& input : region_.inputs_) {
      if (input.axis == Slicing::kWhole) runner.bind_invariant(argument, buffers_.in<void>(argument));
      ++argument;
    }
    runner.bind_argument(argument, first_unit);
    if (!region_.repeats_) return;
    // Each sum is also an argument, to which a slice adds its own term.
    for_each_sum([&](const Port& /*port*/, std::byte* sum) {
      ++argument;
      runner.bind_argument(argument, sum);
    });
  }

  void bind_inputs(BoundPlan::Runner& runner, int64_t first_unit, int64_t height) const {
    for (int i = 0; i < std::ssize(region_.inputs_); ++i) {
      const Port& port = region_.inputs_[i];
      const std::byte* slice = buffers_.in<std::byte>(i) + first_unit * port.unit_bytes;
      if (port.axis == Slicing::kSummed && first_unit > 0) slice = region_.zeros_.data();
      if (port.runs > 1) {
        const size_t run_bytes = height * port.unit_bytes;
        copy_runs(staged(port), run_bytes, slice, port.bytes / port.runs, port.runs, run_bytes);
        slice = staged(port);
      }
      runner.bind_argument(i, slice);
    }
  }

  void bind_outputs(BoundPlan::Runner& runner, int64_t first_unit) const {
    for (int i = 0; i < std::ssize(region_.outputs_); ++i) {
      const Port& port = region_.outputs_[i];
      const bool is_discarded = port.axis == Slicing::kWhole && first_unit > 0;
      if (port.axis == Slicing::kSummed) {
        runner.bind_result(i, sum_at(i));
      } else if (port.runs > 1 || is_discarded) {
        runner.bind_result(i, staged(port));
      } else {
        runner.bind_result(i, buffers_.out<std::byte>(i) + first_unit * port.unit_bytes);
      }
    }
  }

  void unstage_outputs(int64_t first_unit, int64_t height) const {
    for (int i = 0; i < std::ssize(region_.outputs_); ++i) {
      const Port& port = region_.outputs_[i];
      if (port.runs == 1) continue;
      const size_t run_bytes = height * port.unit_bytes;
      std::byte* slice = buffers_.out<std::byte>(i) + first_unit * port.unit_bytes;
      copy_runs(slice, port.bytes / port.runs, staged(port), run_bytes, port.runs, run_bytes);
    }
  }

  void set_sums_aside() const {
    for_each_sum([&](const Port& port, std::byte* sum) {
      add_earlier(port, sum, earlier_sums_ + port.offset);
      std::memset(sum, 0, port.bytes);
    });
  }

  void add_earlier(const Port& port, const std::byte* sum, std::byte* total) const {
    add_arrays(port.dtype, static_cast<int64_t>(port.bytes / size_of(port.dtype)), earlier_sums_ + port.offset, sum,
               total);
  }

  template <class Body>
  void for_each_sum(const Body& body) const {
    for (int i = 0; i < std::ssize(region_.outputs_); ++i) {
      if (region_.outputs_[i].axis == Slicing::kSummed) body(region_.outputs_[i], sum_at(i));
    }
  }

  std::byte* sum_at(int output) const {
    return own_sums_ == nullptr ? buffers_.out<std::byte>(output) : own_sums_ + region_.outputs_[output].offset;
  }

  std::byte* staged(const Port& port) const { return staging_.data() + port.offset; }

  const ScheduledRegion& region_;
  Buffers buffers_;
  std::byte* own_sums_;
  std::byte* earlier_sums_ = nullptr;
  WorkingMemory staging_;
};

void ScheduledRegion::run(Buffers buffers) const {
  const auto shares = static_cast<int>(schedule_.size());
  const WorkingMemory later_sums((shares - 1) * sum_bytes_);
  kernels::parallel_parts(shares, [&](int share) {
    if (share == 0) return ShareRun(*this, buffers, /*own_sums=*/nullptr).run(schedule_[0]);
    const Unobserved unobserved;
    ShareRun(*this, buffers, later_sums.data() + (share - 1) * sum_bytes_).run(schedule_[share]);
  });
  if (shares > 1 && sum_bytes_ > 0) add_sums(buffers, later_sums.data());
}

/// Adds the sums of the later shares to those of the first, in their order, whichever threads ran them.
void ScheduledRegion::add_sums(Buffers buffers, const std::byte* later_sums) const {
  const auto later_shares = static_cast<int64_t>(schedule_.size()) - 1;
  const auto lines = static_cast<int64_t>(sum_bytes_ / pool::kAlignment);
  constexpr int64_t kCostOfLine = 48;  // It comes from the cache of another core.

  kernels::parallel_for(lines, later_shares * kCostOfLine, [&](int64_t first_line, int64_t end_line) {
    for (int i = 0; i < std::ssize(outputs_); ++i) {
      const Port& port = outputs_[i];
      const size_t begin = std::max(port.offset, first_line * pool::kAlignment);
      const size_t end = std::min(port.offset + port.bytes, end_line * pool::kAlignment);
      if (port.axis != Slicing::kSummed || begin >= end) continue;

      std::byte* total = buffers.out<std::byte>(i) + (begin - port.offset);
      const auto size = static_cast<int64_t>((end - begin) / size_of(port.dtype));
      for (int64_t share = 0; share < later_shares; ++share) {
        add_arrays(port.dtype, size, total, later_sums + share * sum_bytes_ + begin, total);
      }
    }
  });
}

}  // namespace tapeflow
