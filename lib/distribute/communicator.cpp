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

constexpr size_t kMostPerCall = size_t{1} << 30;  // MPI's counts are ints, so larger transfers go in pieces.

// A duplicate of MPI_COMM_WORLD, so that our messages never mix with the program's.
MPI_Comm own_world = MPI_COMM_NULL;

// The process that started MPI. A forked child must not end MPI, or it would wait for the other ranks for ever.
pid_t starting_process = 0;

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
  if (getpid() != starting_process || has_ended()) return;
  const auto& ranks = *static_cast<const Communicator*>(communicator);
  if (status != EXIT_SUCCESS && ranks.in_scope && ranks.size() > 1) abort_job(status);
  MPI_Finalize();
}

void start_mpi(Communicator& ranks) {
  int started = 0;
  MPI_Initialized(&started);
  if (started != 0) return;

  // Without this setting, a process that runs alone starts Open MPI's daemon, which is slow and needs ssh.
  setenv("OMPI_MCA_ess_singleton_isolated", "1", /*overwrite=*/0);
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
  starting_process = getpid();
  on_exit(end_mpi_at_exit, &ranks);  // Unlike atexit, on_exit passes the exit status.
}

// The deleter of an attribute of MPI_COMM_SELF. MPI_Finalize deletes those first, so this runs whether the library or
// the program ends MPI.
int before_finalize(MPI_Comm /*self*/, int /*key*/, void* communicator, void* /*extra*/) {
  auto& ranks = *static_cast<Communicator*>(communicator);
  if (ranks.before_end != nullptr) ranks.before_end(ranks);
  if (ranks.failed()) abort_job(EXIT_FAILURE);
  return MPI_Comm_free(&own_world);
}

MPI_Datatype summable_mpi_type(DType dtype) {
  switch (dtype) {
    case float32:
      return MPI_FLOAT;
    case float64:
      return MPI_DOUBLE;
    case int32:
      return MPI_INT32_T;
    case int64:
      return MPI_INT64_T;
    case uint8:
    case boolean:
      break;
  }
  detail::refuse_dtype("Replicas::sum", dtype);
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
  MPI_Comm_dup(MPI_COMM_WORLD, &own_world);
  MPI_Comm_set_errhandler(own_world, MPI_ERRORS_ARE_FATAL);
  MPI_Comm_rank(own_world, &rank_);
  MPI_Comm_size(own_world, &size_);

  int key = 0;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, before_finalize, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, this);
}

void Communicator::broadcast(void* data, size_t bytes) const {
  for (size_t done = 0; done < bytes; done += kMostPerCall) {
    void* piece = static_cast<char*>(data) + done;
    const auto piece_bytes = static_cast<int>(std::min(bytes - done, kMostPerCall));
    MPI_Bcast(piece, piece_bytes, MPI_BYTE, /*root=*/0, own_world);
  }
}

void Communicator::sum(void* numbers, DType dtype, size_t count) const {
  const MPI_Datatype type = summable_mpi_type(dtype);
  for (size_t done = 0; done < count; done += kMostPerCall) {
    void* piece = static_cast<char*>(numbers) + done * size_of(dtype);
    const auto piece_count = static_cast<int>(std::min(count - done, kMostPerCall));
    MPI_Allreduce(MPI_IN_PLACE, piece, piece_count, type, MPI_SUM, own_world);
  }
}

void Communicator::gather(const void* own, size_t bytes, void* all) const {
  MPI_Allgather(own, static_cast<int>(bytes), MPI_BYTE, all, static_cast<int>(bytes), MPI_BYTE, own_world);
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

  // Counting in rows, not bytes, lets the total exceed 2 GiB.
  MPI_Datatype row;
  MPI_Type_contiguous(as_count(static_cast<int64_t>(row_bytes)), MPI_BYTE, &row);
  MPI_Type_commit(&row);
  MPI_Allgatherv(own, counts[rank_], row, all, counts.data(), starts.data(), row, own_world);
  MPI_Type_free(&row);
}

}  // namespace tapeflow::distribute
