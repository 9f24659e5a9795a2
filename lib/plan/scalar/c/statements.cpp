#include "lib/plan/scalar/c/statements.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <utility>

#include "lib/core/errors/fail.hpp"

namespace tapeflow::scalars {
namespace {

using Binding = Expression::Binding;
using Kind = Instruction::Kind;

// A longer expression gets a statement of its own.
constexpr size_t kLongestNestedExpression = 48;

std::string as_atom(const Expression& value) {
  return value.binding == Binding::atom ? value.text : "(" + value.text + ")";
}

}  // namespace

StatementPrinter::StatementPrinter(const Code& code, ExpressionPrinter& expressions, bool nests_expressions)
    : code_(code), expressions_(expressions), can_nest_(code.registers.size()) {
  if (nests_expressions) find_nested(code.body, code.count_reads());
}

// An expression may be printed inside its reader as long as nothing that it reads can change in between.
void StatementPrinter::find_nested(const Block& block, const std::vector<int>& reads) {
  std::set<Register> since_last_change;
  for (const Instruction& instruction : block) {
    // The bounds of a loop are evaluated again in each iteration.
    const bool is_loop = instruction.kind == Kind::loop || instruction.kind == Kind::lanes;
    instruction.for_each_read([&](Register number) {
      if (!is_loop && reads[number] == 1 && since_last_change.contains(number)) can_nest_[number] = true;
    });
    if (instruction.kind == Kind::compute || instruction.kind == Kind::load) {
      since_last_change.insert(instruction.result);
    } else {
      since_last_change.clear();
    }
    find_nested(instruction.body, reads);
    find_nested(instruction.otherwise, reads);
  }
}

std::string StatementPrinter::statements_of(const Block& block) {
  std::string outer_text = std::exchange(text_, {});
  const int outer_indentation = std::exchange(indentation_, 1);
  print(block);
  indentation_ = outer_indentation;
  return std::exchange(text_, std::move(outer_text));
}

void StatementPrinter::line(std::string_view text) {
  text_.append(size_t{2} * indentation_, ' ');
  text_ += text;
  text_ += '\n';
}

void StatementPrinter::open(std::string_view head) {
  line(head.empty() ? "{" : fmt::format("{} {{", head));
  ++indentation_;
}

void StatementPrinter::close(std::string_view tail) {
  --indentation_;
  line(tail);
}

std::string StatementPrinter::new_name(char letter) { return fmt::format("{}{}", letter, ++names_made_[letter]); }

Expression StatementPrinter::value_of(Register number) const {
  const RegisterInfo& info = code_.registers[number];
  return code_.is_constant(number) ? c_literal(&info.bits, info.dtype) : names_.at(number);
}

std::string StatementPrinter::negation_of(Register condition) const { return "!" + as_atom(value_of(condition)); }

std::string StatementPrinter::element_at(const Address& address) {
  std::string index;
  const auto add_term = [&](int64_t factor, const std::string& text) {
    if (index.empty()) {
      index = factor < 0 ? "-" + text : text;
    } else {
      index += (factor < 0 ? " - " : " + ") + text;
    }
  };
  for (const auto& [variable, scale] : address.index.terms) {
    const std::string name = as_atom(value_of(variable));
    add_term(scale, std::abs(scale) == 1 ? name : fmt::format("{} * {}", name, std::abs(scale)));
  }
  const int64_t constant = address.index.constant;
  if (constant != 0 || index.empty()) add_term(constant, std::to_string(std::abs(constant)));
  return fmt::format("{}[{}]", buffer_name(address.buffer), index);
}

void StatementPrinter::assign(Register number, const Expression& value) {
  if (names_.contains(number)) return line(fmt::format("{} = {};", names_.at(number).text, value.text));
  if (can_nest_[number] && value.text.size() <= kLongestNestedExpression) {
    names_[number] = value;
    return;
  }
  const bool is_variable = code_.registers[number].kind == RegisterInfo::Kind::variable;
  names_[number] = {new_name('v')};
  line(fmt::format("{}{} {} = {};", is_variable ? "" : "const ", c_type(code_.dtype(number)), names_[number].text,
                   value.text));
}

void StatementPrinter::print(const Block& block) {
  std::span<const Instruction> rest = block;
  while (!rest.empty()) {
    const size_t printed = print_specially(rest);
    if (printed == 0) print(rest[0]);
    rest = rest.subspan(std::max<size_t>(printed, 1));
  }
}

void StatementPrinter::print(const Instruction& instruction) {
  const Register first = instruction.operands[0];
  switch (instruction.kind) {
    case Kind::compute:
      return print_computation(instruction);
    case Kind::load:
      return assign(instruction.result, {element_at(instruction.address)});
    case Kind::store:
      return line(fmt::format("{} = {};", element_at(instruction.address), value_of(first).text));
    case Kind::move:
      return assign(instruction.result, value_of(first));
    case Kind::check:
      open(fmt::format("if ({})", negation_of(first)));
      print_refusal(instruction);
      return close();
    case Kind::branch:
      return print_branch(instruction);
    case Kind::loop:
    case Kind::lanes:
      return print_loop(instruction);
    case Kind::exit_unless:
      return line(fmt::format("if ({}) break;", negation_of(first)));
    case Kind::map:
    case Kind::copy:
    case Kind::part:
      fail("this instruction has no form in plain C");
  }
}

void StatementPrinter::print_computation(const Instruction& computation) {
  std::vector<Expression> operands;
  computation.for_each_read([&](Register operand) { operands.push_back(value_of(operand)); });
  const DType dtype = code_.dtype_of_call(computation);
  assign(computation.result, expressions_.call(computation.function, dtype, operands, computation.cannot_overflow));
}

void StatementPrinter::print_branch(const Instruction& branch) {
  // Its results are the variables that both arms set, and that are not yet declared.
  std::set<Register> set_by_first_arm;
  for (const Instruction& instruction : branch.body) {
    if (instruction.kind == Kind::move) set_by_first_arm.insert(instruction.result);
  }
  for (const Instruction& instruction : branch.otherwise) {
    const Register result = instruction.result;
    if (!set_by_first_arm.contains(result) || names_.contains(result)) continue;
    names_[result] = {new_name('v')};
    line(fmt::format("{} {};", c_type(code_.dtype(result)), names_[result].text));
  }

  open(fmt::format("if ({})", value_of(branch.operands[0]).text));
  print(branch.body);
  if (!branch.otherwise.empty()) {
    --indentation_;
    open("} else");
    print(branch.otherwise);
  }
  close();
}

void StatementPrinter::print_loop(const Instruction& loop) {
  const auto [begin, end, none] = loop.operands;
  std::string type;
  if (!names_.contains(loop.result)) {
    const bool is_short = code_.is_constant(end) && std::in_range<int32_t>(code_.registers[end].constant<int64_t>());
    type = fmt::format("{} ", is_short ? counter_type() : "int64_t");
    names_[loop.result] = {new_name('i')};
  }
  const std::string counter = names_.at(loop.result).text;
  const std::string step = loop.step == 1 ? "++" + counter : fmt::format("{} += {}", counter, loop.step);
  open(fmt::format("for ({}{} = {}; {} < {}; {})", type, counter, value_of(begin).text, counter, value_of(end).text,
                   step));
  print(loop.body);
  close();
}

}  // namespace tapeflow::scalars
