#include "lib/plan/slices/sliced_kernel.hpp"

#include <map>
#include <mutex>

#include "kernels/runtime/fork_safe_mutex.hpp"
#include "kernels/runtime/parallel.hpp"
#include "lib/plan/slices/scheduled_region.hpp"

namespace tapeflow {
namespace {

int threads_available() { return kernels::is_inside_job() ? 1 : kernels::thread_limit(); }

class SlicedKernel {
 public:
  explicit SlicedKernel(Region region)
      : region_(std::move(region)),
        planned_threads_(kernels::thread_limit()),
        planned_(region_, schedule_for(region_, planned_threads_), region_.body.program.backend) {}

  void run(Buffers buffers) const {
    const int threads = threads_available();
    const ScheduledRegion& scheduled = threads == planned_threads_ ? planned_ : scheduled_later(threads);
    try {
      scheduled.run(buffers);
    } catch (const Error&) {
      // The message has the shapes and positions of one slice. Running the whole batch throws the same error with the
      // shapes and positions that the user knows.
      if (!scheduled.is_one_slice()) scheduled_later(kUnsliced).run(buffers);
      throw;
    }
  }

 private:
  static constexpr int kUnsliced = 0;  // In place of a number of threads.

  /// A plan outlives changes of the thread limit, and its results must depend only on the limit when it runs.
  const ScheduledRegion& scheduled_later(int threads) const {
    std::unique_lock lock(kernels::fork_safe_mutex<SlicedKernel>());
    if (later_.contains(threads)) return *later_.at(threads);
    lock.unlock();

    const Schedule schedule = threads == kUnsliced ? unsliced_schedule(region_) : schedule_for(region_, threads);
    const auto backend = std::make_shared<Backend>(region_.body.program.backend->kind());
    auto scheduled = std::make_unique<const ScheduledRegion>(region_, schedule, backend);
    backend->finish();

    lock.lock();
    return *later_.try_emplace(threads, std::move(scheduled)).first->second;
  }

  Region region_;
  int planned_threads_;
  ScheduledRegion planned_;
  mutable std::map<int, std::unique_ptr<const ScheduledRegion>> later_;
};

}  // namespace

Kernel sliced_kernel(Region region) {
  return [kernel = std::make_shared<const SlicedKernel>(std::move(region))](Buffers buffers) { kernel->run(buffers); };
}

}  // namespace tapeflow
