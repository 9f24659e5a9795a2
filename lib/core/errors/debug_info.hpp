// Looking up one code address of the running program in its DWARF debug information and its symbol table.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tapeflow {

/// A position in a function, which may have been inlined into another.
struct SourceFrame {
  std::string file;  // An absolute path.
  int line = 0;
  std::string function = {};  // Its unqualified name, or "" if that was not recorded.
  uint64_t instance = 0;      // Differs between the inlined copies of one function.
};

/// The function at an address, then those that it was inlined into. Empty for code without debug information.
/// The first call for an address reads files; the result lives as long as the process.
const std::vector<SourceFrame>& source_frames(uintptr_t address);

/// The demangled symbol at an address, as in "Net::Net(int)".
/// It needs no debug information, but is "" in a stripped program.
const std::string& symbol_at(uintptr_t address);

/// The readable form of a symbol's or a type's name.
std::string demangled(const char* name);

}  // namespace tapeflow
