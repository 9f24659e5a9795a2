// Compiling and linking a script, through the cache.
#pragma once

#include <string>
#include <string_view>

#include "lib/cli/toolchain.hpp"

namespace tapeflow::cli {

struct Script {
  std::string path;
  Words flags;  // The user's flags for the compiler and the linker.
  bool debug = false;
};

/// The script's program, from the cache if nothing that went into it has changed.
CacheEntry compile(const Script& script);

/// Whether `header`, spelled as in an #include, is among the files that a compiler read.
bool includes_header(const Words& files, std::string_view header);

}  // namespace tapeflow::cli
