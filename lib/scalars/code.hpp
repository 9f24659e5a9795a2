// The intermediate representation of a small program: instructions on single numbers, in nested blocks.
//
// Builder writes it, and lib/plan/scalar/ interprets it or prints it as C.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "lib/scalars/functions.hpp"

namespace tapeflow::scalars {

/// An index into `Code::registers`. A register holds one number.
using Register = int;
inline constexpr Register kNoRegister = -1;

struct RegisterInfo {
  enum class Kind : uint8_t {
    value,     // One instruction sets it, or the caller does.
    constant,  // No instruction sets it.
    variable,  // Only moves set it. It carries a value around a loop or out of a branch.
    counter,   // Its loop sets it.
  };

  DType dtype;
  Kind kind = Kind::value;
  uint64_t bits = 0;  // Of a constant, in its first bytes.

  template <class T>
  T constant() const {
    T value;
    std::memcpy(&value, &bits, sizeof(T));
    return value;
  }
};

/// A position in an array, in elements: a constant plus multiples of int64 registers.
struct Position {
  struct Term {
    Register variable;
    int64_t scale;
    bool operator==(const Term&) const = default;
  };

  Position(int64_t number = 0) : constant(number) {}
  static Position of(Register variable);

  bool is_constant() const { return terms.empty(); }
  /// The scale of a register's term, or 0 if it has none.
  int64_t scale_of(Register variable) const;
  /// The same position, with `replacement` in place of a register.
  Position with(Register variable, const Position& replacement) const;

  friend Position operator+(Position a, const Position& b);
  friend Position operator*(Position index, int64_t factor);
  friend Position operator-(const Position& a, const Position& b) { return a + b * -1; }
  bool operator==(const Position&) const = default;

  int64_t constant;
  std::vector<Term> terms;
};

/// An array in memory. Different buffers do not overlap, unless both are only read.
struct Buffer {
  enum class Kind : uint8_t {
    input,
    output,
    state,     // A variable of an exported function, which it both reads and writes.
    constant,  // The elements of `tensor`.
    local,     // Working memory.
  };

  Kind kind;
  DType dtype;
  int64_t size;
  int position = 0;       // Of an input or an output, among those of the kernel.
  int depth = 0;          // Of a local: its values last for one pass through the block at this nesting depth.
  Tensor tensor = {};     // The values of a constant, or the first values of a state.
  std::string name = {};  // What the user calls it, if anything. It can be any text.
};

/// An element of one of `Code::buffers`.
struct Address {
  int buffer = -1;
  Position index = {};
  bool operator==(const Address&) const = default;
};

/// Throws the error of a check that failed. Its arguments are two integers for the message, such as an index and a
/// size.
using Refusal = std::function<void(int64_t, int64_t)>;

struct Instruction;
using Block = std::vector<Instruction>;

/// A sequence of elements that are `stride` apart. A stride of 0 repeats one element.
struct Span {
  Address start;
  int64_t stride;
};

struct Instruction {
  enum class Kind : uint8_t {
    compute,      // result = function(operands)
    load,         // result = address
    store,        // address = operands[0]
    move,         // result = operands[0]
    check,        // Unless operands[0], calls refusal(operands[1], operands[2]).
    branch,       // Runs `body` if operands[0], and else `otherwise`.
    loop,         // Runs `body` for result = operands[0], in steps of `step`, while that is below operands[1].
    exit_unless,  // Unless operands[0], leaves the loop whose body it is in.
    // A loop whose iterations are independent, and whose body only loads, computes and stores. Its counter is used only
    // in addresses. The iterations can thus be the lanes of vectors.
    lanes,
    map,   // spans.back() = function(the other spans), for operands[0] elements. The strides are 0 or 1.
    copy,  // spans[1] = spans[0], for operands[0] elements.
    part,  // Runs `body`, which compiled code keeps in a function of its own.
  };

  Kind kind;
  Primitive function = {};
  bool cannot_overflow = false;  // For the integer arithmetic of an index.
  bool starts_pack = false;      // Whether it and the next few are one vector operation.
  Register result = kNoRegister;
  std::array<Register, 3> operands = {kNoRegister, kNoRegister, kNoRegister};
  Address address = {};
  std::vector<Span> spans = {};
  int64_t step = 1;
  Block body = {};
  Block otherwise = {};
  std::shared_ptr<const Refusal> refusal = {};

  bool is_costly() const { return kind == Kind::compute && info_of(function).is_costly; }

  /// Calls `visit(address, is_written)` for its own addresses, and not for those in its blocks.
  template <class Visit>
  void for_each_address(const Visit& visit) const {
    if (kind == Kind::load || kind == Kind::store) visit(address, kind == Kind::store);
    for (const Span& span : spans) visit(span.start, &span == &spans.back());
  }

  /// Calls `visit(register)` for the registers that it reads itself, and not for those read in its blocks.
  template <class Visit>
  void for_each_read(const Visit& visit) const {
    for (const Register operand : operands) {
      if (operand != kNoRegister) visit(operand);
    }
    for_each_address([&](const Address& used, bool /*is_written*/) {
      for (const Position::Term& term : used.index.terms) visit(term.variable);
    });
  }
};

/// Calls `visit` for each instruction, and then for those in its blocks.
template <class Visit>
void for_each_instruction(const Block& block, const Visit& visit) {
  for (const Instruction& instruction : block) {
    visit(instruction);
    for_each_instruction(instruction.body, visit);
    for_each_instruction(instruction.otherwise, visit);
  }
}

struct Code {
  std::vector<RegisterInfo> registers;
  std::vector<Buffer> buffers;
  Block body;
  /// The elements of each floating tensor that is in registers, in order. They hint at which numbers make a vector.
  std::vector<std::vector<Register>> tensors;
  /// If these are set, the caller puts the bounds of a part of the work in them. Threads can then share the work.
  Register part_begin = kNoRegister;
  Register part_end = kNoRegister;

  Register add_register(const RegisterInfo& info);
  Register add_integer(int64_t constant);
  int add_buffer(Buffer buffer);
  /// Appends arithmetic on two int64 indices to a block, and gives its result.
  Register add_arithmetic(Block& block, Primitive function, Register x, Register y);
  /// A loop over [begin, end) in blocks of `size` iterations, whose body the caller extends. The last instruction of
  /// the body so far gives the size of the current block, since the last block may be shorter.
  Instruction loop_over_blocks(Register begin, Register end, int64_t size);

  DType dtype(Register number) const { return registers[number].dtype; }
  bool is_constant(Register number) const { return registers[number].kind == RegisterInfo::Kind::constant; }
  /// The dtype of the last operand of a computation, which chooses the function's loop and expression.
  DType dtype_of_call(const Instruction& computation) const {
    return dtype(computation.operands[info_of(computation.function).num_operands - 1]);
  }
  /// How often each register is read.
  std::vector<int> count_reads() const;
};

}  // namespace tapeflow::scalars
