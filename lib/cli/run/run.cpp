#include "lib/cli/run/run.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>

namespace tapeflow::cli {
namespace {

// mpirun reads words such as ":" and "--mca" wherever they stand, so a replica gets its own through the environment.
std::string word_variable(size_t position) { return "TAPEFLOW_REPLICA_WORD_" + std::to_string(position); }

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

[[noreturn]] void start_replicas(const CacheEntry& program, const RunOptions& options) {
  const auto is_the_header = [](const std::string& file) { return file.ends_with("/tapeflow/distribute.hpp"); };
  if (std::none_of(program.inputs().begin(), program.inputs().end(), is_the_header)) {
    throw std::runtime_error(options.script.path +
                             " would run as separate copies; to make them replicas, include "
                             "<tapeflow/distribute.hpp> and start main with `tf::distribute::Replicas replicas;`");
  }
  if (find_program("mpirun").empty())
    throw std::runtime_error("cannot find mpirun; install Open MPI (openmpi-bin on Debian)");

  const Words words = Words{program.product(), options.script.path} + options.arguments;
  for (size_t i = 0; i < words.size(); ++i) setenv(word_variable(i).c_str(), words[i].c_str(), /*overwrite=*/1);
  const int threads = usable_cores() / options.replicas;
  setenv("TAPEFLOW_NUM_THREADS", std::to_string(std::max(threads, 1)).c_str(), /*overwrite=*/0);

  // One machine needs shared memory alone. Bound to a core, a replica's threads would all share it.
  // Yielding costs little on a free core, and on a busy one it lets the replica that is waited for run.
  // Keeps Open MPI 4 on the loopback interface. Version 5 fails to start if it is given this as an argument.
  setenv("OMPI_MCA_oob_tcp_if_include", "lo", 1);
  Words command{"mpirun",
                "-n",
                std::to_string(options.replicas),
                "--host",
                "localhost",
                "--oversubscribe",
                "--bind-to",
                "none",
                "--mca",
                "pml",
                "ob1",
                "--mca",
                "btl",
                "self,vader",
                "--mca",
                "mpi_yield_when_idle",
                "1"};
  if (geteuid() == 0) command.emplace_back("--allow-run-as-root");
  replace_process("mpirun", command + Words{std::filesystem::read_symlink("/proc/self/exe"), "replica",
                                            std::to_string(words.size())});
}

}  // namespace

void run(const RunOptions& options) {
  const CacheEntry program = compile(options.script);
  if (options.script.debug) setenv("TAPEFLOW_CHECK_TRACES", "1", /*overwrite=*/1);
  if (options.replicas > 0) start_replicas(program, options);
  replace_process(program.product(), Words{options.script.path} + options.arguments);
}

void become_replica(size_t word_count) {
  Words words;
  while (words.size() < word_count) words.push_back(environment(word_variable(words.size()).c_str()));
  if (words.size() < 2 || words[0].empty())
    throw std::runtime_error("replica is started by `tapeflow run --replicas N`");
  replace_process(words[0], {words.begin() + 1, words.end()});
}

}  // namespace tapeflow::cli
