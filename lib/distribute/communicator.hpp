// The only code that calls MPI.
#pragma once

#include <cstdint>
#include <span>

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
  /// The same where each rank has its own number of rows.
  void gather_rows(const void* own, std::span<const int64_t> rows_by_rank, size_t row_bytes, void* all) const;

  /// Notes that the ranks are out of step, so that ending MPI aborts the job instead of waiting for them.
  void fail_job() { failed_ = size_ > 1; }
  bool failed() const { return failed_; }

 private:
  Communicator();

  int rank_ = 0;
  int size_ = 1;
  bool failed_ = false;
};

}  // namespace tapeflow::distribute
