// From a script to a program.
#pragma once

#include <string>

#include "lib/cli/process.hpp"
#include "lib/cli/run/cache.hpp"

namespace tapeflow::cli {

struct Script {
  std::string path;
  Words flags;  // The user's, for the compiler and the linker.
  bool debug = false;
};

/// The script's program, from the cache if nothing that went into it has changed.
CacheEntry compile(const Script& script);

}  // namespace tapeflow::cli
