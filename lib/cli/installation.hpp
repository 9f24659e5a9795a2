// Where the rest of tapeflow is, and how it was built.
#pragma once

#include <string>

#include "lib/cli/toolchain.hpp"

namespace tapeflow::cli {

struct Installation {
  std::string headers;    // Holds tapeflow/.
  std::string libraries;  // Holds libtapeflow.so.
  std::string tools;      // Holds the subcommands' programs and prelude.hpp.
  std::string compiler;
  Words compile_flags;
  Words link_flags;
};

/// Describes the build folder if this program runs from there. Otherwise describes the installation that the program is
/// part of, even if that has been moved since it was installed.
const Installation& installation();

}  // namespace tapeflow::cli
