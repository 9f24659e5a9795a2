// tapeflow run
#pragma once

#include "lib/cli/process.hpp"
#include "lib/cli/run/script.hpp"

namespace tapeflow::cli {

struct RunOptions {
  Script script;
  Words arguments;
  int replicas = 0;  // 0 runs it without mpirun.
};

/// Compiles the script unless that was done before, and becomes it.
[[noreturn]] void run(const RunOptions& options);

/// What mpirun starts for `run`: becomes the program whose command line is in the environment.
[[noreturn]] void become_replica(size_t word_count);

}  // namespace tapeflow::cli
