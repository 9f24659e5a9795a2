// Numbers, types and the functions of function_list.hpp, as C.
#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>

#include "lib/scalars/code.hpp"

namespace tapeflow::scalars {

/// Some C that gives a value.
struct Expression {
  /// How tightly it binds, loosest first.
  enum class Binding { loose, sum, product, prefix, atom };

  std::string text;
  Binding binding = Binding::atom;
};

/// A name from <stdint.h> or <stdbool.h>, or a floating type.
std::string_view c_type(DType dtype);

/// A literal with exactly the value of `element`. It may use INFINITY and NAN.
Expression c_literal(const void* element, DType dtype);

/// Prints the computations of one C file. Those that are not a plain operator or call become static functions.
class ExpressionPrinter {
 public:
  /// The names of libm's functions get that prefix.
  explicit ExpressionPrinter(std::string_view libm_prefix) : libm_prefix_(libm_prefix) {}

  /// With `cannot_overflow`, integers take the plain operators too.
  Expression call(Primitive function, DType dtype, std::span<const Expression> operands, bool cannot_overflow = false);

  /// The static functions that the calls so far need.
  const std::string& definitions() const { return definitions_; }

 private:
  std::string helper_for(const PrimitiveInfo& info, DType dtype);
  /// An expression of the list as C. If `operands` is empty, x, y and z keep their names.
  std::string translate(std::string_view expression, DType dtype, std::span<const std::string> operands);
  std::string translate_call(std::string_view name, DType dtype);

  std::string_view libm_prefix_;
  std::set<std::string> helpers_;
  std::string definitions_;
};

}  // namespace tapeflow::scalars
