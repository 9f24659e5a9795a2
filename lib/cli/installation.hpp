// Where the rest of tapeflow is, and how it was built.
#pragma once

#include <string>

#include "lib/cli/process.hpp"

namespace tapeflow::cli {

struct Installation {
  std::string headers;    // Holds tapeflow/.
  std::string libraries;  // Holds libtapeflow.so.
  std::string tools;      // Holds the subcommands' programs and prelude.hpp.
  std::string compiler;
  Words compile_flags;
  Words link_flags;
};

/// The build folder if this program runs from there, and else the installation around it, wherever that was moved.
const Installation& installation();

}  // namespace tapeflow::cli
