// A small program that the bytes of a fuzzer's input choose. Any bytes give one.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tapeflow/variable.hpp"

namespace tapeflow::fuzz {

/// The user's text that an export sees.
struct Names {
  std::vector<std::string> arguments;
  std::vector<std::string> variables;
  std::string message;  // For `ensure`.
};

/// Each step adds a value to a list. It names its operands by counting back from the end of that list.
struct Step {
  enum class Kind { op, constant, read, assign, ensure, cond, for_loop, while_loop, scan };

  Kind kind = Kind::op;
  int op = 0;
  int first = 0;
  int second = 0;
  int detail = 0;
  Tensor constant = {};
  std::vector<Step> body = {};
  std::vector<Step> otherwise = {};
};

struct ChosenProgram {
  explicit ChosenProgram(std::string_view bytes);

  /// New variables with the program's initial values.
  Variables make_variables(const Names& names) const;
  /// The last result may differ by rounding between eager code and C. The others must be exact.
  Tensors run(const Tensors& inputs, const Variables& variables, const std::string& message) const;

  std::string stem;  // Of the exported file.
  Names chosen_names;
  Tensors arguments;
  Tensors initial_values;
  std::vector<Step> steps;
  Step rounding_step;
};

}  // namespace tapeflow::fuzz
