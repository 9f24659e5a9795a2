// Reading dependency files, in which the compiler and the linker list the files that they read, in make's syntax.
#pragma once

#include <string>

#include "lib/cli/toolchain.hpp"

namespace tapeflow::cli {

/// The files named in the output of `-MD -MT target`.
Words read_compiler_depfile(const std::string& path);

/// The files named in the output of `--dependency-file` that still exist, which leaves out temporary ones.
Words read_linker_depfile(const std::string& path);

}  // namespace tapeflow::cli
