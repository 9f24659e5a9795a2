// The lists, in make's syntax, in which the compiler and the linker tell which files they read.
#pragma once

#include <string>

#include "lib/cli/process.hpp"

namespace tapeflow::cli {

/// The files named in the output of `-MD -MT target`.
Words read_compiler_depfile(const std::string& path);

/// The files named in the output of `--dependency-file` that outlived the link.
Words read_linker_depfile(const std::string& path);

}  // namespace tapeflow::cli
