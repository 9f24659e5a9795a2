// Choosing the compiler, and asking it about itself.
#pragma once

#include "lib/cli/toolchain.hpp"

namespace tapeflow::cli {

/// The command that starts the compiler: the words of $CXX, or else the compiler that built the library.
Words compiler();

/// The part of a cache key that stands for the compiler: its executables, the environment variables that it reads, and
/// the CPU if `command` has a flag such as -march=native.
Words compiler_identity(const Words& command);

struct CompilerFacts {
  bool is_gcc = false;
  Words include_folders;  // Including those that do not exist yet.
  Words library_folders;  // Those that the linker searches without -L.
};

/// Runs `command` verbosely on an empty file, and reads the facts from its output.
CompilerFacts ask_compiler(const Words& command);

}  // namespace tapeflow::cli
