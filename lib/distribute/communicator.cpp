#include "lib/distribute/communicator.hpp"

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "tapeflow/error.hpp"

namespace tapeflow::distribute {
namespace {

constexpr size_t kMostPerCall = size_t{1} << 30;  // MPI counts in int.

MPI_Comm channel = MPI_COMM_NULL;
pid_t starter = 0;  // A forked child that ended MPI would wait for the other ranks for ever.

bool has_ended() {
  int ended = 0;
  MPI_Finalized(&ended);
  return ended != 0;
}

void abort_job(int status) {
  std::fflush(nullptr);
  // A process's status has only eight bits, so 256 would pass for success.
  MPI_Abort(MPI_COMM_WORLD, status % 256 == 0 ? EXIT_FAILURE : status);
}

void end_mpi_at_exit(int status, void* communicator) {
  if (getpid() != starter || has_ended()) return;
  const auto& ranks = *static_cast<const Communicator*>(communicator);
  if (status != EXIT_SUCCESS && ranks.in_scope && ranks.size() > 1) abort_job(status);
  MPI_Finalize();
}

void start_mpi(Communicator& ranks) {
  int started = 0;
  MPI_Initialized(&started);
  if (started != 0) return;
  // Otherwise a process that runs alone starts Open MPI's daemon, which is slow and wants ssh.
  setenv("OMPI_MCA_ess_singleton_isolated", "1", /*overwrite=*/0);
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
  starter = getpid();
  on_exit(end_mpi_at_exit, &ranks);  // Unlike atexit, it is told the status.
}

// MPI_Finalize, whoever calls it, first deletes the attributes of MPI_COMM_SELF.
int before_finalize(MPI_Comm /*self*/, int /*key*/, void* communicator, void* /*extra*/) {
  auto& ranks = *static_cast<Communicator*>(communicator);
  if (ranks.before_end != nullptr) ranks.before_end(ranks);
  if (ranks.failed()) abort_job(EXIT_FAILURE);
  return MPI_Comm_free(&channel);
}

MPI_Datatype mpi_type(DType dtype) {
  if (is_floating(dtype)) return dtype == float32 ? MPI_FLOAT : MPI_DOUBLE;
  return dtype == int32 ? MPI_INT32_T : MPI_INT64_T;
}

int as_count(int64_t count) {
  if (count > INT_MAX) {
    throw Error("Replicas: a sparse gradient has " + std::to_string(count) +
                " rows, or bytes in a row; MPI's limit is " + std::to_string(INT_MAX));
  }
  return static_cast<int>(count);
}

}  // namespace

Communicator& Communicator::get() {
  if (has_ended()) throw Error("Replicas: MPI_Finalize was called, and MPI cannot start again");
  static Communicator& instance = *new Communicator;  // It must outlive the handlers that run at exit.
  return instance;
}

Communicator::Communicator() {
  start_mpi(*this);
  MPI_Comm_dup(MPI_COMM_WORLD, &channel);
  MPI_Comm_set_errhandler(channel, MPI_ERRORS_ARE_FATAL);
  MPI_Comm_rank(channel, &rank_);
  MPI_Comm_size(channel, &size_);
  int key = 0;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, before_finalize, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, this);
}

void Communicator::broadcast(void* data, size_t bytes) const {
  for (size_t done = 0; done < bytes; done += kMostPerCall) {
    MPI_Bcast(static_cast<char*>(data) + done, static_cast<int>(std::min(bytes - done, kMostPerCall)), MPI_BYTE, 0,
              channel);
  }
}

void Communicator::sum(void* numbers, DType dtype, size_t count) const {
  for (size_t done = 0; done < count; done += kMostPerCall) {
    MPI_Allreduce(MPI_IN_PLACE, static_cast<char*>(numbers) + done * size_of(dtype),
                  static_cast<int>(std::min(count - done, kMostPerCall)), mpi_type(dtype), MPI_SUM, channel);
  }
}

void Communicator::gather(const void* own, size_t bytes, void* all) const {
  MPI_Allgather(own, static_cast<int>(bytes), MPI_BYTE, all, static_cast<int>(bytes), MPI_BYTE, channel);
}

void Communicator::gather_rows(const void* own, std::span<const int64_t> rows_by_rank, size_t row_bytes,
                               void* all) const {
  std::vector<int> counts;
  std::vector<int> starts;
  int total = 0;
  for (const int64_t rows : rows_by_rank) {
    starts.push_back(total);
    total = as_count(total + rows);
    counts.push_back(static_cast<int>(rows));
  }
  if (total == 0 || row_bytes == 0) return;
  MPI_Datatype row;
  MPI_Type_contiguous(as_count(static_cast<int64_t>(row_bytes)), MPI_BYTE, &row);
  MPI_Type_commit(&row);
  MPI_Allgatherv(own, counts[rank_], row, all, counts.data(), starts.data(), row, channel);
  MPI_Type_free(&row);
}

}  // namespace tapeflow::distribute
