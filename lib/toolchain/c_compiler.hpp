// Choosing the C compiler, and running it to make a shared object for this CPU.
#pragma once

#include <string>

#include "lib/toolchain/process.hpp"

namespace tapeflow::toolchain {

/// The command that starts the compiler: the words of $CC, or else the first of cc, gcc and clang on the PATH. Throws
/// std::runtime_error if there is none.
Words c_compiler();

/// Everything other than the source that affects the output of `compile_c`: the compiler, its environment variables,
/// the flags and the CPU. It starts no process.
Words c_recipe(const Words& compiler);

/// Compiles `source` in the empty `folder`, and returns the shared object's path. Throws std::runtime_error with the
/// compiler's message if that fails.
std::string compile_c(const Words& compiler, const std::string& source, const std::string& folder);

}  // namespace tapeflow::toolchain
