// Vectorising the part of a loop that does not depend on earlier iterations.
//
// A value that depends only on the loop's sequences is computed ahead, for a block of iterations at once, with an
// iteration in each lane. That pays most in a backward pass, which recomputes cheap values from the saved carries.
#include <cstdlib>
#include <map>
#include <set>
#include <utility>

#include "lib/plan/scalar/code/rewrites.hpp"

namespace tapeflow::scalars {
namespace {

using Kind = Instruction::Kind;

constexpr int64_t kIterationsInBlock = 64;
constexpr int64_t kLeastIterations = 16;
// A value is handed over if the lanes compute it and the rest of the loop reads it. With more such values, those of one
// block would not stay in the L1 cache.
constexpr size_t kMostHandedOver = 48;

// Costs, in units of one cheap computation. A value that is handed over is stored and loaded once.
constexpr int64_t kCostOfCostlyCall = 20;
constexpr int64_t kCostOfHandingOver = 2;

class Precomputer {
 public:
  /// `depth` is that of the block in which the loop stands.
  Precomputer(Code& code, Instruction& loop, int depth) : code_(code), loop_(loop), depth_(depth) {
    for_each_instruction(loop.body, [&](const Instruction& instruction) {
      if (instruction.kind == Kind::exit_unless) may_end_early_ = true;
      set_in_loop_.insert(instruction.result);
      instruction.for_each_address([&](const Address& address, bool is_written) {
        if (is_written) written_buffers_.insert(address.buffer);
      });
    });
    for (const Instruction& instruction : loop.body) {
      if (can_precompute(instruction)) early_[instruction.result] = &instruction;
    }
    for_each_instruction(loop.body, [&](const Instruction& instruction) {
      if (!early_.contains(instruction.result)) {
        instruction.for_each_read([&](Register number) { note_late_read(number); });
      }
    });
  }

  bool is_worthwhile() const {
    const Register end = loop_.operands[1];
    const bool is_short = code_.is_constant(end) && code_.registers[end].constant<int64_t>() < kLeastIterations;
    int64_t saved = -kCostOfHandingOver * std::ssize(handed_over_);
    for (const auto& [number, instruction] : early_) {
      if (instruction->kind == Kind::compute) saved += instruction->is_costly() ? kCostOfCostlyCall : 1;
    }
    return !may_end_early_ && !is_short && saved > 0 && handed_over_.size() <= kMostHandedOver;
  }

  /// Replaces the loop by one over blocks of its iterations.
  void rewrite() {
    Instruction blocks = code_.loop_over_blocks(loop_.operands[0], loop_.operands[1], kIterationsInBlock);
    const Register first = blocks.result;
    const Register count = blocks.body.back().result;
    const Register stop = code_.add_arithmetic(blocks.body, Primitive::add, first, count);

    // The lanes go in the direction in which the sequences lie in memory.
    const Register lane = code_.add_register({.dtype = int64, .kind = RegisterInfo::Kind::counter});
    const Position iteration_of_first_lane = direction_ > 0 ? Position::of(first) : Position::of(stop) - 1;
    const Position iteration_of_lane = iteration_of_first_lane + Position::of(lane) * direction_;
    const Position lane_of_iteration = (Position::of(loop_.result) - iteration_of_first_lane) * direction_;

    Instruction lanes{.kind = Kind::lanes, .result = lane, .operands = {code_.add_integer(0), count, kNoRegister}};
    Block rest;
    for (Instruction& instruction : loop_.body) {
      const Register result = instruction.result;
      if (early_.contains(result)) lanes.body.push_back(copy_for_lanes(instruction, iteration_of_lane));
      if (!handed_over_.contains(result)) {
        rest.push_back(std::move(instruction));  // If only the lanes read it, it is now dead.
        continue;
      }
      const int buffer = code_.add_buffer(
          {.kind = Buffer::Kind::local, .dtype = code_.dtype(result), .size = kIterationsInBlock, .depth = depth_ + 1});
      lanes.body.push_back({.kind = Kind::store,
                            .operands = {in_lanes_.at(result), kNoRegister, kNoRegister},
                            .address = {buffer, Position::of(lane)}});
      rest.push_back({.kind = Kind::load, .result = result, .address = {buffer, lane_of_iteration}});
    }

    loop_.body = std::move(rest);
    loop_.operands = {first, stop, kNoRegister};
    blocks.body.push_back(std::move(lanes));
    blocks.body.push_back(std::move(loop_));
    loop_ = std::move(blocks);
  }

 private:
  bool is_known_ahead(Register number) const {
    return early_.contains(number) || (number != loop_.result && !set_in_loop_.contains(number));
  }

  bool can_precompute(const Instruction& instruction) {
    const bool reads_indices = instruction.kind == Kind::load;
    bool can_read_all = true;
    instruction.for_each_read([&](Register number) {
      const bool can_read = reads_indices ? !set_in_loop_.contains(number) : is_known_ahead(number);
      if (!can_read) can_read_all = false;
    });
    if (!can_read_all) return false;
    if (instruction.kind == Kind::compute) return true;
    if (instruction.kind != Kind::load || written_buffers_.contains(instruction.address.buffer)) return false;

    // Only contiguous elements load cheaply as a vector. The first such load sets the direction for the others.
    const int64_t stride = instruction.address.index.scale_of(loop_.result);
    if (early_.empty() && std::abs(stride) == 1) direction_ = stride;
    return stride == direction_;
  }

  void note_late_read(Register number) {
    const auto found = early_.find(number);
    if (found != early_.end() && found->second->kind == Kind::compute) handed_over_.insert(number);
  }

  Instruction copy_for_lanes(Instruction instruction, const Position& iteration) {
    for (Register& operand : instruction.operands) {
      if (in_lanes_.contains(operand)) operand = in_lanes_.at(operand);
    }
    instruction.address.index = instruction.address.index.with(loop_.result, iteration);
    const Register own = code_.add_register({.dtype = code_.dtype(instruction.result)});
    in_lanes_[instruction.result] = own;
    instruction.result = own;
    return instruction;
  }

  Code& code_;
  Instruction& loop_;
  int depth_;
  bool may_end_early_ = false;
  int64_t direction_ = 1;
  std::set<Register> set_in_loop_;
  std::set<int> written_buffers_;
  std::map<Register, const Instruction*> early_;  // What the lanes can compute.
  std::set<Register> handed_over_;                // The computations among those that the rest of the loop reads.
  std::map<Register, Register> in_lanes_;
};

void precompute_in(Code& code, Block& block, int depth) {
  for (Instruction& instruction : block) {
    precompute_in(code, instruction.body, depth + 1);
    precompute_in(code, instruction.otherwise, depth + 1);
    if (instruction.kind != Kind::loop) continue;
    Precomputer precomputer(code, instruction, depth);
    if (precomputer.is_worthwhile()) precomputer.rewrite();
  }
}

}  // namespace

void precompute_in_lanes(Code& code) { precompute_in(code, code.body, /*depth=*/0); }

}  // namespace tapeflow::scalars
