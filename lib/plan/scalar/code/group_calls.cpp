// Reordering instructions so that independent calls of one costly function, such as `exp`, are adjacent.
//
// An instruction's "round" is the number of costly calls that must finish, one after another, before it can run. Each
// round runs its other instructions first, and then its costly calls, sorted by function.
#include <algorithm>
#include <map>
#include <numeric>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "lib/plan/scalar/code/rewrites.hpp"

namespace tapeflow::scalars {
namespace {

using Kind = Instruction::Kind;

// Outside lanes, instructions move no further than this, or too many values would be alive at once.
constexpr size_t kMostReordered = 1024;

constexpr int kNoFunction = -1;

bool can_move(const Instruction& instruction) {
  return instruction.kind == Kind::compute || instruction.kind == Kind::load || instruction.kind == Kind::store;
}

/// The first round in which each instruction can run. The result of a costly call is ready one round later, and with
/// `all_take_a_round` so is every other result.
std::vector<int> earliest_rounds(std::span<const Instruction> instructions, bool all_take_a_round) {
  std::map<Register, int> ready;
  std::map<int, int> last_write;  // For each buffer.
  std::map<int, int> last_access;
  std::vector<int> rounds;
  for (const Instruction& instruction : instructions) {
    int round = 0;
    instruction.for_each_read([&](Register number) { round = std::max(round, ready[number]); });
    instruction.for_each_address([&](const Address& address, bool is_written) {
      round = std::max(round, is_written ? last_access[address.buffer] : last_write[address.buffer]);
      last_access[address.buffer] = std::max(last_access[address.buffer], round);
      if (is_written) last_write[address.buffer] = round;
    });
    ready[instruction.result] = all_take_a_round || instruction.is_costly() ? round + 1 : round;
    rounds.push_back(round);
  }
  return rounds;
}

/// Moves each cheap computation to the round of its first reader, so that fewer values have to outlive a call.
void postpone_cheap(std::span<const Instruction> instructions, std::vector<int>& rounds) {
  std::map<Register, int> first_read;
  for (size_t i = instructions.size(); i-- > 0;) {
    const Instruction& instruction = instructions[i];
    const bool is_cheap = instruction.kind == Kind::compute && !instruction.is_costly();
    if (is_cheap && first_read.contains(instruction.result)) rounds[i] = first_read.at(instruction.result);
    instruction.for_each_read([&](Register number) {
      int& first = first_read.try_emplace(number, rounds[i]).first->second;
      first = std::min(first, rounds[i]);
    });
  }
}

void reorder(const Code& code, std::span<Instruction> instructions, bool groups_all) {
  if (!groups_all && std::ranges::none_of(instructions, &Instruction::is_costly)) return;
  std::vector<int> rounds = earliest_rounds(instructions, /*all_take_a_round=*/false);
  postpone_cheap(instructions, rounds);
  const std::vector<int> levels = groups_all ? earliest_rounds(instructions, /*all_take_a_round=*/true) : rounds;

  // A level is a depth in the graph of dependences. Loads and stores of one level keep their order.
  const auto key_of = [&](size_t i) {
    const Instruction& instruction = instructions[i];
    const bool is_grouped = instruction.is_costly() || (groups_all && instruction.kind == Kind::compute);
    const int function = is_grouped ? static_cast<int>(instruction.function) : kNoFunction;
    const DType dtype = is_grouped ? code.dtype(instruction.result) : DType();
    const int level = instruction.is_costly() || !groups_all ? 0 : levels[i];
    return std::tuple(rounds[i], instruction.is_costly(), level, function, dtype, i);
  };
  std::vector<size_t> order(instructions.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, key_of);
  Block sorted;
  for (const size_t i : order) sorted.push_back(std::move(instructions[i]));
  std::ranges::move(sorted, instructions.begin());
}

void group_in(const Code& code, Block& block, bool groups_all) {
  size_t start = 0;
  for (size_t i = 0; i < block.size(); ++i) {
    Instruction& instruction = block[i];
    if (instruction.kind == Kind::lanes) {
      // Grouping keeps more values alive, and in lanes each of them takes up a block of memory.
      reorder(code, instruction.body, /*groups_all=*/false);
    } else {
      group_in(code, instruction.body, groups_all);
      group_in(code, instruction.otherwise, groups_all);
    }
    if (can_move(instruction) && i - start < kMostReordered) continue;
    reorder(code, std::span(block).subspan(start, i - start), groups_all);
    start = i + 1;
  }
  reorder(code, std::span(block).subspan(start), groups_all);
}

}  // namespace

void group_calls(Code& code, bool groups_all) { group_in(code, code.body, groups_all); }

size_t length_of_group(const Code& code, std::span<const Instruction> instructions) {
  const Instruction& first = instructions[0];
  size_t length = 1;
  for (; length < std::min(instructions.size(), kMostGroupedCalls); ++length) {
    const Instruction& next = instructions[length];
    const auto is_read_by_next = [&](const Instruction& earlier) {
      return std::ranges::count(next.operands, earlier.result) > 0;
    };
    const bool is_alike =
        next.is_costly() && next.function == first.function && code.dtype(next.result) == code.dtype(first.result);
    if (!is_alike || std::ranges::any_of(instructions.first(length), is_read_by_next)) break;
  }
  return length;
}

}  // namespace tapeflow::scalars
