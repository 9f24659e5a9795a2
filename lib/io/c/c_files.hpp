// The text of an exported function's two files.
#pragma once

#include <string>
#include <string_view>

#include "lib/io/c/exported_code.hpp"

namespace tapeflow::io {

struct CFiles {
  std::string header;
  std::string source;
};

/// `stem` is the files' name without its extension, and `function` is what `function_name_for` made of that.
CFiles c_files(const ExportedCode& exported, std::string_view stem, const std::string& function);

}  // namespace tapeflow::io
