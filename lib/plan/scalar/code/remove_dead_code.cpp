// Dead code elimination for small programs: marks the instructions that an output or a check needs, and drops the rest.
#include <vector>

#include "lib/plan/scalar/code/rewrites.hpp"

namespace tapeflow::scalars {
namespace {

using Kind = Instruction::Kind;

class Liveness {
 public:
  explicit Liveness(const Code& code) : is_read_(code.registers.size()) {
    for (const Buffer& buffer : code.buffers) buffer_is_read_.push_back(buffer.kind != Buffer::Kind::local);
    // A later iteration can read what an earlier one wrote, so one pass backwards may not find everything.
    do {
      has_changed_ = false;
      mark(code.body);
    } while (has_changed_ && has_loop_);
  }

  void sweep(Block& block) const {
    for (Instruction& instruction : block) {
      sweep(instruction.body);
      sweep(instruction.otherwise);
    }
    std::erase_if(block, [&](const Instruction& instruction) {
      return !is_needed_itself(instruction) && instruction.body.empty() && instruction.otherwise.empty();
    });
  }

 private:
  bool is_needed_itself(const Instruction& instruction) const {
    if (instruction.kind == Kind::check || instruction.kind == Kind::exit_unless) return true;
    bool is_needed = instruction.result != kNoRegister && is_read_[instruction.result];
    instruction.for_each_address([&](const Address& address, bool is_written) {
      if (is_written && buffer_is_read_[address.buffer]) is_needed = true;
    });
    return is_needed;
  }

  /// Returns whether any instruction of the block is needed.
  bool mark(const Block& block) {
    bool any_is_needed = false;
    for (auto instruction = block.rbegin(); instruction != block.rend(); ++instruction) {
      if (instruction->kind == Kind::loop) has_loop_ = true;
      const bool body_is_needed = mark(instruction->body);
      const bool otherwise_is_needed = mark(instruction->otherwise);
      if (!body_is_needed && !otherwise_is_needed && !is_needed_itself(*instruction)) continue;

      any_is_needed = true;
      instruction->for_each_read([&](Register number) { set(is_read_, number); });
      instruction->for_each_address([&](const Address& address, bool is_written) {
        if (!is_written) set(buffer_is_read_, address.buffer);
      });
    }
    return any_is_needed;
  }

  void set(std::vector<bool>& flags, int position) {
    if (!flags[position]) has_changed_ = true;
    flags[position] = true;
  }

  std::vector<bool> is_read_;
  std::vector<bool> buffer_is_read_;
  bool has_changed_ = false;
  bool has_loop_ = false;
};

}  // namespace

void remove_dead_code(Code& code) { Liveness(code).sweep(code.body); }

}  // namespace tapeflow::scalars
