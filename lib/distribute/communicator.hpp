// The only code that calls MPI.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "tapeflow/dtype.hpp"

namespace tapeflow::distribute {

/// All processes of the job, on a channel apart from the program's own messages. A failure of MPI aborts the job.
class Communicator {
 public:
  /// The one instance. The first call starts MPI if need be, and then it is ended when the process exits.
  static Communicator& get();

  int rank() const { return rank_; }
  int size() const { return size_; }

  void broadcast(void* data, size_t bytes) const;
  void sum(void* numbers, DType dtype, size_t count) const;
  /// Fills `all` with each rank's `bytes` bytes in turn.
  void gather(const void* own, size_t bytes, void* all) const;
  /// Each rank's `own`.
  template <class Plain>
  std::vector<Plain> gather(const Plain& own) const {
    std::vector<Plain> all(size_);
    gather(&own, sizeof(own), all.data());
    return all;
  }
  /// The same where each rank has its own number of rows.
  void gather_rows(const void* own, std::span<const int64_t> rows_by_rank, size_t row_bytes, void* all) const;

  /// Notes that the ranks are out of step, so that ending MPI aborts the job instead of waiting for them.
  void fail_job() { failed_ = size_ > 1; }
  bool failed() const { return failed_; }

  /// Held for each exchange, since MPI takes one call at a time.
  std::mutex mutex;
  /// Whether a Replicas is alive. If so, `exit` with a status other than 0 aborts the job at once.
  std::atomic<bool> in_scope{false};
  /// Runs just before MPI ends, and may fail the job.
  void (*before_end)(Communicator&) = nullptr;

 private:
  Communicator();

  int rank_ = 0;
  int size_ = 1;
  bool failed_ = false;
};

}  // namespace tapeflow::distribute
