// Replicas, the scope that installs an MpiGroup as the process's ReplicaGroup.
#include "tapeflow/distribute.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <exception>
#include <optional>

#include "lib/distribute/mpi_group.hpp"
#include "lib/ops/train/replicas.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/format.hpp"
#include "tapeflow/random_state.hpp"

namespace tapeflow::distribute {
namespace {

constexpr std::string_view kLeavingTheScope = "leaving the scope";

// `exit` does not destroy local variables, so ~Replicas may never run. Without these handshakes, the other ranks would
// wait for this one for ever.
void announce_exit(Communicator& ranks) {
  if (ranks.in_scope) agree_or_print(ranks, kLeavingTheScope);
  agree_or_print(ranks, "exiting");
}

}  // namespace

/// Redirects standard output to /dev/null while it lives. It acts on the file descriptor, so it covers every library.
class Silence {
 public:
  Silence() : original_(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)) { redirect(open("/dev/null", O_WRONLY | O_CLOEXEC)); }
  Silence(const Silence&) = delete;
  ~Silence() { redirect(original_); }

 private:
  static void redirect(int file) {
    std::fflush(stdout);
    dup2(file, STDOUT_FILENO);
    close(file);
  }

  int original_;
};

struct Replicas::State {
  explicit State(LossReduction reduction) : group(ranks, reduction) {}

  Communicator& ranks = Communicator::get();
  MpiGroup group;
  std::optional<Silence> silence;
  int exceptions_before = std::uncaught_exceptions();
};

Replicas::Replicas(const ReplicaOptions& options) {
  if (replica_group() != nullptr) throw Error("Replicas: another is alive; a process has one at a time");
  random::State random_state = random::get_state();
  state_ = std::make_unique<State>(options.loss_reduction);
  state_->ranks.before_end = announce_exit;

  const bool has_mean_losses = options.loss_reduction == LossReduction::mean;
  state_->group.meet(has_mean_losses ? "starting with mean losses" : "starting with summed losses", {});
  state_->ranks.broadcast(&random_state, sizeof(random_state));
  random::set_state(random_state);

  if (rank() != 0 && !options.all_ranks_print) state_->silence.emplace();
  set_replica_group(&state_->group);
  state_->ranks.in_scope = true;
}

Replicas::~Replicas() {
  set_replica_group(nullptr);
  state_->ranks.in_scope = false;
  // The job is only marked as failed here, and aborted at exit, so that the program can still report the exception.
  if (std::uncaught_exceptions() > state_->exceptions_before) state_->ranks.fail_job();
  agree_or_print(state_->ranks, kLeavingTheScope);
}

int Replicas::rank() const { return state_->group.rank; }

int Replicas::size() const { return state_->group.size; }

Tensor Replicas::shard(const Tensor& batch) const {
  if (batch.is_symbolic() || !executing_eagerly()) {
    throw Error("shard: it runs eagerly; give a traced function or a Session the shard, not the batch");
  }
  if (batch.rank() == 0) throw Error(fmt::format("shard: the {} scalar has no rows", batch.dtype()));
  return state_->group.shard(batch);
}

Tensor Replicas::sum(const Tensor& x) const { return sum_over_replicas(x); }

}  // namespace tapeflow::distribute
