// tapeflow run
#pragma once

#include "lib/cli/process.hpp"
#include "lib/cli/script.hpp"

namespace tapeflow::cli {

struct RunOptions {
  Script script;
  Words arguments;
};

/// Compiles the script unless that was done before, and becomes it.
[[noreturn]] void run(const RunOptions& options);

}  // namespace tapeflow::cli
