// Checking the flags that a user gives to `tapeflow run`, and sorting them by the stage of the build that needs them.
#pragma once

#include "lib/cli/toolchain.hpp"

namespace tapeflow::cli {

struct SortedFlags {
  Words every_stage;  // Such as -O3. They also apply to the precompiled header and the link.
  Words script_only;  // Such as -DRATE=0.1. They leave the precompiled header valid, so runs can share it.
  Words linker_only;  // Such as -lz and object files.
};

/// Keeps the order within each group. Throws for a flag that `run` cannot pass on, or that lacks its value.
SortedFlags sort_flags(const Words& flags);

}  // namespace tapeflow::cli
