#include "lib/plan/scalar/c/expressions.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <concepts>
#include <cstring>
#include <limits>
#include <type_traits>
#include <vector>

namespace tapeflow::scalars {
namespace {

using Binding = Expression::Binding;

constexpr std::string_view kOperandNames = "xyz";

constexpr std::string_view kLibmFunctions[] = {
    "acos", "acosh", "asin", "asinh",  "atan", "atan2", "atanh", "ceil", "cos", "cosh", "erf",  "erfc", "exp", "expm1",
    "fabs", "floor", "fmod", "lgamma", "log",  "log1p", "pow",   "rint", "sin", "sinh", "sqrt", "tan",  "tanh"};

bool is_libm_function(std::string_view name) { return std::ranges::count(kLibmFunctions, name) > 0; }

bool is_word_character(char character) {
  return std::isalnum(static_cast<unsigned char>(character)) != 0 || character == '_' || character == '.';
}

/// Names and numbers, and each other character on its own.
std::vector<std::string_view> tokens_of(std::string_view expression) {
  std::vector<std::string_view> tokens;
  while (!expression.empty()) {
    const size_t word_length = std::ranges::find_if_not(expression, is_word_character) - expression.begin();
    tokens.push_back(expression.substr(0, std::max<size_t>(word_length, 1)));
    expression.remove_prefix(tokens.back().size());
  }
  return tokens;
}

bool uses_each_operand_once(std::string_view expression) {
  const std::vector<std::string_view> tokens = tokens_of(expression);
  const auto is_used_once = [&](const char& name) {
    return std::ranges::count(tokens, std::string_view(&name, 1)) <= 1;
  };
  return std::ranges::all_of(kOperandNames, is_used_once);
}

/// How an expression of the list binds, and what each of its operands needs in order to go without parentheses.
struct Precedence {
  Binding whole = Binding::loose;
  Binding first = Binding::atom;
  Binding others = Binding::atom;
};

Precedence precedence_of(std::string_view expression) {
  if (expression == "x + y" || expression == "x - y") return {Binding::sum, Binding::sum, Binding::product};
  if (expression == "x * y" || expression == "x / y") return {Binding::product, Binding::product, Binding::prefix};
  if (expression == "-x" || expression == "!x" || expression.ends_with(")x")) return {.whole = Binding::prefix};

  const std::string_view name = tokens_of(expression)[0];
  const std::string_view arguments = expression.substr(name.size());
  if (arguments == "(x)" || arguments == "(x, y)") return {Binding::atom, Binding::loose, Binding::loose};

  const bool has_arithmetic = expression.find_first_of("+-*/") != std::string_view::npos;
  return has_arithmetic ? Precedence() : Precedence{Binding::loose, Binding::sum, Binding::sum};
}

/// Whether the expression can be printed in place, without a helper function. Compilers warn of an integer comparison
/// that has equal sides, or whose result follows from the types alone. A helper hides those from them.
bool can_stand_alone(const PrimitiveInfo& info, DType dtype, std::span<const Expression> operands) {
  if (!uses_each_operand_once(info.expression(dtype))) return false;
  if (is_floating(dtype) || info.function == Primitive::select || info.name.starts_with("to_")) return true;
  const bool has_equal_sides = operands.size() == 2 && operands[0].text == operands[1].text;
  const bool is_comparison = info.result == boolean && !info.name.starts_with("logical_");
  const auto is_widened = [](const Expression& operand) { return operand.text.starts_with("(int64_t)"); };
  const bool has_full_range = dtype == int64 && std::ranges::none_of(operands, is_widened);
  return info.result == boolean && !has_equal_sides && (!is_comparison || has_full_range);
}

template <class T>
std::string floating_text(T value) {
  if (std::isnan(value)) return "NAN";
  if (std::isinf(value)) return value > 0 ? "INFINITY" : "-INFINITY";
  std::string text = fmt::format("{}", value);  // The fewest digits that give the value back.
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return std::same_as<T, float> ? text + 'f' : text;
}

}  // namespace

std::string_view c_type(DType dtype) {
  switch (dtype) {
    case float32:
      return "float";
    case float64:
      return "double";
    case int32:
      return "int32_t";
    case int64:
      return "int64_t";
    case uint8:
      return "uint8_t";
    case boolean:
      return "bool";
  }
  detail::refuse_dtype("c_type", dtype);
}

Expression c_literal(const void* element, DType dtype) {
  std::string text = visit_dtype(dtype, [&]<class T>() {
    T value;
    std::memcpy(&value, element, sizeof(T));
    if constexpr (std::is_floating_point_v<T>) {
      return floating_text(value);
    } else {
      // C has no negative literals, and the lowest value has no positive counterpart.
      const bool is_lowest = std::is_signed_v<T> && value == std::numeric_limits<T>::min();
      return is_lowest ? fmt::format("({} - 1)", int64_t{value} + 1) : fmt::format("{}", int64_t{value});
    }
  });
  const Binding binding = text.starts_with('-') ? Binding::prefix : Binding::atom;
  return {std::move(text), binding};
}

Expression ExpressionPrinter::call(Primitive function, DType dtype, std::span<const Expression> operands,
                                   bool cannot_overflow) {
  const PrimitiveInfo& info = info_of(function);
  std::vector<std::string> texts;
  if (!cannot_overflow && !can_stand_alone(info, dtype, operands)) {
    for (const Expression& operand : operands) texts.push_back(operand.text);
    return {fmt::format("{}({})", helper_for(info, dtype), fmt::join(texts, ", "))};
  }

  const std::string_view expression = cannot_overflow ? info.floating_expression : info.expression(dtype);
  const Precedence precedence = precedence_of(expression);
  for (const Expression& operand : operands) {
    const Binding needed = texts.empty() ? precedence.first : precedence.others;
    texts.push_back(operand.binding >= needed ? operand.text : "(" + operand.text + ")");
  }
  return {translate(expression, dtype, texts), precedence.whole};
}

std::string ExpressionPrinter::helper_for(const PrimitiveInfo& info, DType dtype) {
  std::string name = fmt::format("{}_{}", info.name, detail::traits_of(dtype).name);
  if (!helpers_.insert(name).second) return name;

  std::vector<std::string> parameters;
  for (const char operand : kOperandNames.substr(0, info.num_operands)) {
    parameters.push_back(fmt::format("{} {}", c_type(dtype), operand));
  }
  const std::string body = translate(info.expression(dtype), dtype, {});  // This may define other helpers first.
  definitions_ += fmt::format("static inline {} {}({}) {{ return {}; }}\n", c_type(info.result.value_or(dtype)), name,
                              fmt::join(parameters, ", "), body);
  return name;
}

std::string ExpressionPrinter::translate_call(std::string_view name, DType dtype) {
  if (is_libm_function(name)) return fmt::format("{}{}{}", libm_prefix_, name, dtype == float32 ? "f" : "");
  return helper_for(*std::ranges::find(all_functions(), name, &PrimitiveInfo::name), dtype);
}

std::string ExpressionPrinter::translate(std::string_view expression, DType dtype,
                                         std::span<const std::string> operands) {
  const std::vector<std::string_view> tokens = tokens_of(expression);
  std::string text;
  for (size_t i = 0; i < tokens.size(); ++i) {
    const std::string_view token = tokens[i];
    const size_t operand = token.size() == 1 ? kOperandNames.find(token) : std::string_view::npos;
    const bool is_called = is_word_character(token[0]) && i + 1 < tokens.size() && tokens[i + 1] == "(";
    if (operand < operands.size()) {
      text += operands[operand];
    } else if (token == "T") {
      text += c_type(dtype);
    } else if (token == "U") {
      text += dtype == int64 ? "uint64_t" : "uint32_t";
    } else if (is_called) {
      text += translate_call(token, dtype);
    } else {
      text += token;
      if (dtype == float32 && token.find('.') != std::string_view::npos) text += 'f';
    }
  }
  return text;
}

}  // namespace tapeflow::scalars
