// Splitting a long small program into several C functions. Compile time grows faster than the length of a function.
#include <utility>

#include "lib/plan/scalar/code/rewrites.hpp"

namespace tapeflow::scalars {
namespace {

using Kind = Instruction::Kind;

// Values that cross from one part to another go through memory, so a block of moderate length stays whole.
constexpr int64_t kLongestWholeBlock = 3000;
constexpr int64_t kLongestPart = 1000;

int64_t length_of(const Block& block) {
  int64_t length = 0;
  for_each_instruction(block, [&](const Instruction& /*instruction*/) { ++length; });
  return length;
}

void split(Block& block) {
  if (length_of(block) <= kLongestWholeBlock) return;
  Block parts;
  int64_t room = 0;  // In the last part.
  for (Instruction& instruction : block) {
    if (instruction.kind == Kind::exit_unless) {  // It must stay in the function of its loop.
      parts.push_back(std::move(instruction));
      room = 0;
      continue;
    }
    const int64_t length = 1 + length_of(instruction.body) + length_of(instruction.otherwise);
    if (instruction.kind != Kind::lanes) split(instruction.body);
    split(instruction.otherwise);
    if (length > room) {
      parts.push_back({.kind = Kind::part});
      room = kLongestPart;
    }
    parts.back().body.push_back(std::move(instruction));
    room -= length;
  }
  block = std::move(parts);
}

}  // namespace

void split_long_blocks(Code& code) { split(code.body); }

}  // namespace tapeflow::scalars
