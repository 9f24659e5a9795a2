// Working out the paths that the compiler and the linker may have tried, since they report only the files that they
// read. An extra lookup costs at worst a needless compilation, so every name is paired with every folder.
#pragma once

#include "lib/cli/toolchain.hpp"

namespace tapeflow::cli {

/// Adds the lookups of a compiler's `command` that searched `folders` and read `files`.
void add_header_lookups(Lookups& lookups, const Words& folders, const Words& files, const Words& command);

/// Adds the lookups of a linker's `command` that searched its -L folders and `usual_folders`, and read `files`.
void add_library_lookups(Lookups& lookups, const Words& command, const Words& usual_folders, const Words& files);

}  // namespace tapeflow::cli
