// Choosing the compiler, and asking it about itself.
#pragma once

#include "lib/cli/process.hpp"

namespace tapeflow::cli {

/// The words of CXX, or else the compiler that built the library.
Words compiler();

/// What decides the output of a compiler's command besides its words and the files that it reads.
Words compiler_identity(const Words& command);

struct CompilerFacts {
  bool is_gcc = false;
  Words include_folders;  // With those that do not exist yet.
  Words library_folders;  // Those that are searched without -L.
};

/// Runs a compiler's command on an empty file.
CompilerFacts ask_compiler(const Words& command);

}  // namespace tapeflow::cli
