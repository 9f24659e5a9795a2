// `tapeflow run`: compiling a script, and starting it as one process or as several replicas.
#pragma once

#include "lib/cli/run/script.hpp"
#include "lib/cli/toolchain.hpp"

namespace tapeflow::cli {

struct RunOptions {
  Script script;
  Words arguments;
  int replicas = 0;  // With 0, the script runs without mpirun.
};

/// Compiles the script unless the cache has it, and replaces this process with it.
[[noreturn]] void run(const RunOptions& options);

/// The hidden subcommand that mpirun starts for each replica. Replaces this process with the compiled script, whose
/// path and arguments `run` left in `word_count` environment variables.
[[noreturn]] void become_replica(size_t word_count);

}  // namespace tapeflow::cli
