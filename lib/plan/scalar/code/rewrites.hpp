// The rewrites that prepare a small program's Code for the interpreter or the C printer. Each has a file of its name.
#pragma once

#include <span>

#include "lib/scalars/code.hpp"

namespace tapeflow::scalars {

/// Drops what affects no output, state or check.
void remove_dead_code(Code& code);

/// Reorders straight-line code so that independent calls of one costly function stand together. One call of its vector
/// loop then serves them all.
void group_costly_calls(Code& code);

/// The most calls that one call of a loop serves.
inline constexpr size_t kMostGroupedCalls = 64;
/// How many of the instructions, from the first, are such a group.
size_t length_of_group(const Code& code, std::span<const Instruction> instructions);

/// Which computations in lanes run as the kernels' loops.
enum class Mapped { all, costly };
/// Cuts each loop over lanes into blocks of lanes, and its body into `map` instructions and loops for what is between.
void split_lanes(Code& code, Mapped mapped);

/// Wraps the pieces of a long block in `part` instructions.
void split_long_blocks(Code& code);

}  // namespace tapeflow::scalars
