// A thin wrapper around MPI: starting it, ending it, and a few collective operations. No other code calls MPI.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "tapeflow/dtype.hpp"

namespace tapeflow::distribute {

/// All processes of the job, on an MPI communicator separate from the program's own. An MPI error aborts the job.
class Communicator {
 public:
  /// The one instance. The first call starts MPI unless the program has, and in that case MPI is ended at exit.
  static Communicator& get();

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Overwrites `data` with rank 0's.
  void broadcast(void* data, size_t bytes) const;
  /// Overwrites `numbers` with their sums over the ranks.
  void sum(void* numbers, DType dtype, size_t count) const;
  /// Fills `all` with each rank's `bytes` bytes in turn.
  void gather(const void* own, size_t bytes, void* all) const;
  /// Gives every rank's `own`, by rank. The type must be trivially copyable.
  template <class Plain>
  std::vector<Plain> gather(const Plain& own) const {
    std::vector<Plain> all(size_);
    gather(&own, sizeof(own), all.data());
    return all;
  }
  /// Fills `all` with each rank's rows in turn, where the number of rows differs from rank to rank.
  void gather_rows(const void* own, std::span<const int64_t> rows_by_rank, size_t row_bytes, void* all) const;

  /// Notes that the ranks are out of step, so that ending MPI aborts the job instead of waiting for them.
  void fail_job() { failed_ = size_ > 1; }
  bool failed() const { return failed_; }

  /// Callers hold this lock throughout each exchange, since MPI is started in a mode that allows one call at a time.
  std::mutex mutex;
  /// Whether a Replicas is alive. If so, `exit` with a status other than 0 aborts the job at once.
  std::atomic<bool> in_scope{false};
  /// If set, runs just before MPI ends. It may call `fail_job`.
  void (*before_end)(Communicator&) = nullptr;

 private:
  Communicator();

  int rank_ = 0;
  int size_ = 1;
  bool failed_ = false;
};

}  // namespace tapeflow::distribute
