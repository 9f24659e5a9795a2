// The rewrites that prepare a small program's Code for the interpreter or the C printer. Each is in a file of its own.
#pragma once

#include <array>
#include <span>

#include "lib/scalars/code.hpp"

namespace tapeflow::scalars {

/// Drops what affects no output, state or check.
void remove_dead_code(Code& code);

/// Moves what a loop computes from its sequences alone into lanes, with an iteration in each. It leaves dead code.
void precompute_in_lanes(Code& code);

/// Reorders straight-line code so that independent calls of one costly function stand together. One call of its vector
/// loop then serves them all. With `groups_all`, cheap computations are grouped by function too, so that the
/// interpreter runs them with fewer dispatches.
void group_calls(Code& code, bool groups_all);

/// The most calls that one call of a loop serves.
inline constexpr size_t kMostGroupedCalls = 64;
/// How many of the instructions, from the first on, are independent calls of the same costly function.
size_t length_of_group(const Code& code, std::span<const Instruction> instructions);

/// Which computations in lanes run as the kernels' loops.
enum class Mapped { all, costly };
/// Cuts each loop over lanes into blocks of lanes. In a block, each mapped computation becomes a `map` instruction, and
/// the other computations form loops between those.
void split_lanes(Code& code, Mapped mapped);

inline constexpr int kPackWidth = 4;
using Pack = std::array<Register, kPackWidth>;
/// Brings together like computations that can be one vector operation, and sets `starts_pack` on the first of them.
void pack_vectors(Code& code);

/// Wraps the pieces of a long block in `part` instructions.
void split_long_blocks(Code& code);

}  // namespace tapeflow::scalars
