#include "lib/cli/run/run.hpp"
#include "kernels/runtime/processors.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>

namespace tapeflow::cli {
namespace {

// mpirun interprets words such as ":" and "--mca" even among a program's arguments. So a replica gets its command line
// through the environment, a word in each variable.
std::string word_variable(size_t position) { return "TAPEFLOW_REPLICA_WORD_" + std::to_string(position); }

void require_replica_support(const CacheEntry& program, const Script& script) {
  if (!includes_header(program.inputs(), "tapeflow/distribute.hpp")) {
    throw std::runtime_error(script.path +
                             " would run as separate copies; to make them replicas, include "
                             "<tapeflow/distribute.hpp> and start main with `tf::distribute::Replicas replicas;`");
  }
  if (find_program("mpirun").empty()) {
    throw std::runtime_error("cannot find mpirun; install Open MPI (openmpi-bin on Debian)");
  }
}

Words mpirun_command(int replicas) {
  Words command{"mpirun", "-n", std::to_string(replicas), "--host", "localhost", "--oversubscribe"};
  // If a replica were bound to a core, all its threads would share that core.
  command += Words{"--bind-to", "none"};
  // Replicas on one machine need no transport but shared memory.
  command += Words{"--mca", "pml", "ob1", "--mca", "btl", "self,vader"};
  // Yielding while waiting costs little on a free core, and on a busy one it lets the awaited replica run.
  command += Words{"--mca", "mpi_yield_when_idle", "1"};
  if (geteuid() == 0) command.emplace_back("--allow-run-as-root");
  return command;
}

[[noreturn]] void start_replicas(const CacheEntry& program, const RunOptions& options) {
  require_replica_support(program, options.script);

  const Words words = Words{program.path(), options.script.path} + options.arguments;
  for (size_t i = 0; i < words.size(); ++i) setenv(word_variable(i).c_str(), words[i].c_str(), /*overwrite=*/1);
  const int share_of_cores = std::max(kernels::usable_cores() / options.replicas, 1);
  const int threads = kernels::threads_in_environment().value_or(share_of_cores);
  setenv("TAPEFLOW_NUM_THREADS", std::to_string(threads).c_str(), /*overwrite=*/1);
  // This keeps Open MPI 4 on the loopback interface. Version 5 fails to start if it is given this as an argument.
  setenv("OMPI_MCA_oob_tcp_if_include", "lo", /*overwrite=*/1);

  const Words each_replica{std::filesystem::read_symlink("/proc/self/exe"), "replica", std::to_string(words.size())};
  replace_process("mpirun", mpirun_command(options.replicas) + each_replica);
}

}  // namespace

void run(const RunOptions& options) {
  const CacheEntry program = compile(options.script);
  if (options.script.debug) setenv("TAPEFLOW_CHECK_TRACES", "1", /*overwrite=*/1);
  if (options.replicas > 0) start_replicas(program, options);
  replace_process(program.path(), Words{options.script.path} + options.arguments);
}

void become_replica(size_t word_count) {
  Words words;
  for (size_t i = 0; i < word_count; ++i) words.push_back(environment(word_variable(i).c_str()));
  if (words.size() < 2 || words[0].empty()) {
    throw std::runtime_error("replica is started by `tapeflow run --replicas N`");
  }
  const std::string& program = words[0];
  const Words argv(words.begin() + 1, words.end());
  replace_process(program, argv);
}

}  // namespace tapeflow::cli
