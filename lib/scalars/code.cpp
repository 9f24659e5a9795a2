#include "lib/scalars/code.hpp"

#include <algorithm>
#include <utility>

namespace tapeflow::scalars {

Position Position::of(Register variable) {
  Position index;
  index.terms.push_back({.variable = variable, .scale = 1});
  return index;
}

int64_t Position::scale_of(Register variable) const {
  const auto term = std::ranges::find(terms, variable, &Term::variable);
  return term == terms.end() ? 0 : term->scale;
}

Position Position::with(Register variable, const Position& replacement) const {
  return *this + (replacement - of(variable)) * scale_of(variable);
}

Position operator+(Position a, const Position& b) {
  a.constant += b.constant;
  for (const Position::Term& term : b.terms) {
    const auto same = std::ranges::find(a.terms, term.variable, &Position::Term::variable);
    if (same == a.terms.end()) {
      a.terms.push_back(term);
    } else if (same->scale == -term.scale) {
      a.terms.erase(same);
    } else {
      same->scale += term.scale;
    }
  }
  return a;
}

Position operator*(Position index, int64_t factor) {
  if (factor == 0) return 0;
  index.constant *= factor;
  for (Position::Term& term : index.terms) term.scale *= factor;
  return index;
}

Register Code::add_register(const RegisterInfo& info) {
  registers.push_back(info);
  return static_cast<Register>(registers.size() - 1);
}

Register Code::add_integer(int64_t constant) {
  return add_register({.dtype = int64, .kind = RegisterInfo::Kind::constant, .bits = static_cast<uint64_t>(constant)});
}

int Code::add_buffer(Buffer buffer) {
  buffers.push_back(std::move(buffer));
  return static_cast<int>(buffers.size() - 1);
}

Register Code::add_arithmetic(Block& block, Primitive function, Register x, Register y) {
  const Register result = add_register({.dtype = int64});
  block.push_back(
      {.kind = Instruction::Kind::compute, .function = function, .result = result, .operands = {x, y, kNoRegister}});
  return result;
}

Instruction Code::loop_over_blocks(Register begin, Register end, int64_t size) {
  const Register first = add_register({.dtype = int64, .kind = RegisterInfo::Kind::counter});
  Instruction loop{
      .kind = Instruction::Kind::loop, .result = first, .operands = {begin, end, kNoRegister}, .step = size};
  const Register remaining = add_arithmetic(loop.body, Primitive::subtract, end, first);
  add_arithmetic(loop.body, Primitive::minimum, remaining, add_integer(size));
  return loop;
}

std::vector<int> Code::count_reads() const {
  std::vector<int> reads(registers.size());
  for_each_instruction(body, [&](const Instruction& instruction) {
    instruction.for_each_read([&](Register number) { ++reads[number]; });
  });
  return reads;
}

}  // namespace tapeflow::scalars
