#include "lib/plan/passes/row_block_kernel.hpp"

#include <algorithm>
#include <cstring>
#include <map>

#include "kernels/elementwise/elementwise.hpp"
#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"
#include "lib/core/loops.hpp"
#include "lib/plan/plan.hpp"

namespace tapeflow {
namespace {

using Binding = RowBlockWiring::Binding;
using Sum = RowBlockWiring::Sum;

// A multiple of every register tile's height, and enough rows to hide the cost of calling a product.
constexpr int64_t kBlockRows = 96;
// Blocks start at multiples of this, so that only the last one ends in a partial register tile of that height.
constexpr int64_t kTileRows = 6;

/// Cuts rows into blocks of nearly equal height. Their number is even, so that two threads get equal shares. The cut
/// does not depend on the number of threads.
class RowPartition {
 public:
  explicit RowPartition(int64_t rows) : rows_(rows) {
    const int64_t pairs = (rows + 2 * kBlockRows - 1) / (2 * kBlockRows);
    num_blocks_ = 2 * pairs;
  }

  int64_t num_blocks() const { return num_blocks_; }

  int64_t first_row(int64_t block) const {
    if (block == num_blocks_) return rows_;
    const int64_t tiles = rows_ / kTileRows;
    return tiles * block / num_blocks_ * kTileRows;
  }

  int64_t height(int64_t block) const { return first_row(block + 1) - first_row(block); }

 private:
  int64_t rows_;
  int64_t num_blocks_;
};

size_t bytes_of(const Sum& sum) { return sum.size * size_of(sum.dtype); }

void add_to(void* total, const void* term, const Sum& sum) {
  const kernels::LoopInput inputs[] = {{.data = total, .row_stride = 0, .repeated = false},
                                       {.data = term, .row_stride = 0, .repeated = false}};
  loop_for(kernels::add(), sum.dtype)(inputs, total, /*out_stride=*/0, /*rows=*/1, /*columns=*/sum.size);
}

class RowBlockKernel {
 public:
  RowBlockKernel(RowBlockWiring wiring, const std::function<Program(int64_t)>& program_for)
      : wiring_(std::move(wiring)), partition_(wiring_.rows) {
    constexpr PlanOptions kNested{.binds_memory = true, .is_inside_step = true};
    for (int64_t block = 0; block < partition_.num_blocks(); ++block) {
      const int64_t height = partition_.height(block);
      if (plans_.contains(height)) continue;
      plans_.try_emplace(height, program_for(height), kNested);
      frame_bytes_ = std::max(frame_bytes_, plans_.at(height).frame_bytes());
    }

    // Each partial sum takes whole cache lines, so that no two threads write to the same line.
    for (const Sum& sum : wiring_.sums) {
      sum_offsets_.push_back(sum_bytes_per_thread_);
      sum_bytes_per_thread_ += (bytes_of(sum) + pool::kAlignment - 1) / pool::kAlignment * pool::kAlignment;
    }
  }

  void operator()(Buffers buffers) const {
    const int64_t blocks = partition_.num_blocks();
    const int threads = kernels::threads_for(blocks, wiring_.rows / blocks * wiring_.cost_per_row);
    const kernels::Scratch<std::byte> partial_sums(static_cast<int64_t>(threads * sum_bytes_per_thread_));

    kernels::parallel_parts(threads, [&](int thread) {
      std::byte* own_sums = partial_sums.data() + thread * sum_bytes_per_thread_;
      std::fill_n(own_sums, sum_bytes_per_thread_, std::byte{0});
      run_blocks(blocks * thread / threads, blocks * (thread + 1) / threads, buffers, own_sums);
    });
    finish_sums(buffers, partial_sums.data(), threads);
  }

 private:
  void run_blocks(int64_t begin, int64_t end, Buffers buffers, std::byte* own_sums) const {
    // Scratch memory belongs to the thread, whereas the pool would take a lock for a frame of this size.
    const kernels::Scratch<std::byte> frame_memory(static_cast<int64_t>(frame_bytes_));
    for (int64_t block = begin; block < end; ++block) {
      const int64_t first_row = partition_.first_row(block);
      const Plan& plan = plans_.at(partition_.height(block));
      Plan::Frame frame(plan, frame_memory.data());
      for (size_t i = 0; i < wiring_.arguments.size(); ++i) {
        frame.bind_argument(i, address_of(wiring_.arguments[i], first_row, buffers, own_sums));
      }
      for (size_t i = 0; i < wiring_.results.size(); ++i) {
        frame.bind_result(i, address_of(wiring_.results[i], first_row, buffers, own_sums));
      }
      plan.run(frame);
    }
  }

  std::byte* address_of(const Binding& binding, int64_t first_row, Buffers buffers, std::byte* own_sums) const {
    if (binding.target == Binding::Target::partial_sum) return own_sums + sum_offsets_[binding.index];
    const size_t offset = first_row * binding.row_bytes;
    if (binding.target == Binding::Target::output) return buffers.out<std::byte>(binding.index) + offset;
    // Only arguments are bound to the step's inputs, so nothing writes through this pointer.
    return const_cast<std::byte*>(buffers.in<std::byte>(binding.index)) + offset;
  }

  /// Adds the partial sums in the order of the threads, so that runs with the same number of threads round alike.
  void finish_sums(Buffers buffers, const std::byte* partial_sums, int threads) const {
    for (size_t i = 0; i < wiring_.sums.size(); ++i) {
      const Sum& sum = wiring_.sums[i];
      const std::byte* first_partial = partial_sums + sum_offsets_[i];
      void* total = buffers.out<void>(sum.output);
      std::memcpy(total, first_partial, bytes_of(sum));
      for (int thread = 1; thread < threads; ++thread) {
        add_to(total, first_partial + thread * sum_bytes_per_thread_, sum);
      }
      if (sum.addend != Sum::kNone) add_to(total, buffers.in<void>(sum.addend), sum);
    }
  }

  RowBlockWiring wiring_;
  RowPartition partition_;
  std::map<int64_t, Plan> plans_;    // By height. There are at most three.
  size_t frame_bytes_ = 0;           // Enough for any of them.
  std::vector<size_t> sum_offsets_;  // For each sum, where it lies among the partial sums of one thread.
  size_t sum_bytes_per_thread_ = 0;
};

}  // namespace

Kernel row_block_kernel(RowBlockWiring wiring, const std::function<Program(int64_t height)>& program_for) {
  return RowBlockKernel(std::move(wiring), program_for);
}

}  // namespace tapeflow
