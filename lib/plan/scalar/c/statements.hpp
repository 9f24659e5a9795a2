// Printing the instructions of a small program as the statements of a C function.
//
// Compiled code and exported C share this. They differ in what surrounds the statements, and in the virtual functions.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lib/plan/scalar/c/expressions.hpp"

namespace tapeflow::scalars {

/// The names that it makes up are a letter and a number, such as v12.
class StatementPrinter {
 public:
  StatementPrinter(const StatementPrinter&) = delete;
  virtual ~StatementPrinter() = default;

 protected:
  /// With `nests_expressions`, a value that is read once is written in the place where it is read.
  StatementPrinter(const Code& code, ExpressionPrinter& expressions, bool nests_expressions);

  /// An array, or a pointer to its first element.
  virtual std::string buffer_name(int buffer) = 0;
  /// What to do when a check fails.
  virtual void print_refusal(const Instruction& check) = 0;
  /// Lets a subclass print the first few instructions itself. Returns how many it printed.
  virtual size_t print_specially(std::span<const Instruction> /*instructions*/) { return 0; }
  virtual std::string_view counter_type() const { return "int64_t"; }

  /// The statements of a function's body.
  std::string statements_of(const Block& block);

  /// Gives a register a name that needs no declaration.
  void declare_elsewhere(Register number, std::string name) { names_[number] = {std::move(name)}; }
  bool is_declared(Register number) const { return names_.contains(number); }
  Expression value_of(Register number) const;
  std::string element_at(const Address& address);
  /// Prints the statement that sets a register.
  void assign(Register number, const Expression& value);

  void line(std::string_view text);
  void open(std::string_view head);
  void close(std::string_view tail = "}");
  void print_loop(const Instruction& loop);

  const Code& code_;

 private:
  void find_nested(const Block& block, const std::vector<int>& reads);
  void print(const Block& block);
  void print(const Instruction& instruction);
  void print_computation(const Instruction& computation);
  void print_branch(const Instruction& branch);
  std::string new_name(char letter);
  std::string negation_of(Register condition) const;

  ExpressionPrinter& expressions_;
  std::vector<bool> can_nest_;  // For each register.
  std::map<Register, Expression> names_;
  std::map<char, int> names_made_;
  std::string text_;
  int indentation_ = 0;
};

}  // namespace tapeflow::scalars
