#include "test/fuzz/chosen_program.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <iterator>
#include <limits>
#include <type_traits>
#include <utility>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/ensure.hpp"
#include "tapeflow/graph/control_flow.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/transform/scan.hpp"
#include "test/fuzz/chosen_ops.hpp"

namespace tapeflow::fuzz {
namespace {

using Kind = Step::Kind;

constexpr int kMostStepsInProgram = 12;
constexpr int kMostStepsInBody = 4;
constexpr int kMostDepth = 2;
constexpr int kMostIterations = 5;

// Words that mean something to C, its library, the preprocessor, fmt or the printer.
constexpr std::string_view kWords[] = {
    "x",       "y",      "state",   "output", "output_0", "initial", "constant", "input",  "variable", "v1",
    "i1",      "w1",     "_1",      "_state", "_init",    "_t",      "_float32", "work",   "add",      "model",
    "int",     "bool",   "class",   "main",   "abs",      "exit",    "index",    "printf", "memcpy",   "sqrt",
    "f",       "y1",     "isalpha", "signal", "NAN",      "M_PI",    "I",        "L",      "__LINE__", "_Bool",
    "defined", "stdint", "*/",      "/*",     "//",       "\"",      "\\",       "\n",     "#",        "?\?/",
    "{}",      "{",      "%n",      ";",      " ",        "-",       ".",        "é",      "0",        "u8"};

constexpr Kind kKinds[] = {Kind::constant, Kind::constant, Kind::constant, Kind::read,       Kind::assign,
                           Kind::ensure,   Kind::cond,     Kind::for_loop, Kind::while_loop, Kind::scan};

/// Reads the choices. Past the end of the bytes, each is 0.
class Chooser {
 public:
  explicit Chooser(std::string_view bytes) : rest_(bytes) {}

  int byte() {
    if (rest_.empty()) return 0;
    const auto first = static_cast<unsigned char>(rest_.front());
    rest_.remove_prefix(1);
    return first;
  }

  int below(size_t count) { return byte() % static_cast<int>(count); }

  template <class T, size_t kCount>
  T one_of(const T (&options)[kCount]) {
    return options[below(kCount)];
  }

  /// A few pieces, each of which is a word of the list, any byte, or a long run of one letter.
  std::string text() {
    std::string text;
    for (int pieces = one_of({1, 1, 1, 2, 2, 3, 0}); pieces > 0; --pieces) {
      const int kind = below(16);
      if (kind == 0) {
        text += std::string(50 + below(16), 'a');
      } else if (kind < 3) {
        text += static_cast<char>(byte());
      } else {
        text += one_of(kWords);
      }
    }
    return text;
  }

  Tensor tensor() {
    const DType dtype = chosen_dtype(byte());
    const auto shape =
        one_of<Shape>({{}, {}, {}, {1}, {3}, {4}, {2, 2}, {2, 3}, {2, 1, 2}, {17}, {20, 2}, {0}, {2, 0}});
    return visit_dtype(dtype, [&]<class T>() {
      const T numbers[] = {number<T>(), number<T>(), number<T>()};
      std::vector<T> elements(shape.num_elements());
      for (size_t i = 0; i < elements.size(); ++i) elements[i] = numbers[i % std::size(numbers)];
      return constant(elements, shape);
    });
  }

  Step op_step() { return {.op = byte(), .first = below(4), .second = below(8), .detail = byte()}; }

  std::vector<Step> steps(int most, int depth) {
    std::vector<Step> steps(1 + below(most));
    for (Step& step : steps) {
      const bool is_op = below(5) < 3;
      step = op_step();
      if (!is_op) step.kind = kKinds[step.op % std::size(kKinds)];
      const bool has_body = step.kind >= Kind::cond;
      if (has_body && depth == kMostDepth) {
        step.kind = Kind::op;
      } else if (has_body) {
        step.body = this->steps(kMostStepsInBody, depth + 1);
      }
      if (step.kind == Kind::cond) step.otherwise = this->steps(kMostStepsInBody, depth + 1);
      if (step.kind == Kind::constant) step.constant = tensor();
    }
    return steps;
  }

 private:
  template <class T>
  T number() {
    using Limits = std::numeric_limits<T>;
    if constexpr (std::is_same_v<T, bool>) {
      return below(2) == 1;
    } else if (below(8) == 0) {
      unsigned char bytes[sizeof(T)];
      for (unsigned char& each : bytes) each = byte();
      return std::bit_cast<T>(bytes);
    } else if constexpr (std::is_floating_point_v<T>) {
      const T magnitude = one_of<T>({0, 0, 1, 1, 2, 0.5, 2.5, T(0.1), 256, 0x1p31, 0x1p63, Limits::denorm_min(),
                                     Limits::min(), Limits::max(), Limits::infinity(), Limits::quiet_NaN()});
      return below(2) == 0 ? magnitude : -magnitude;
    } else {
      return one_of<T>(
          {0, 1, 2, 3, 100, T(-1), T(-7), Limits::min(), Limits::min() + 1, Limits::max(), T(INT32_MIN), T(INT32_MAX)});
    }
  }

  std::string_view rest_;
};

Tensor from_end(const Tensors& values, int distance) { return values[values.size() - 1 - distance % values.size()]; }

Tensor like(const Tensor& x, const Tensor& model) { return conformed(x, model.dtype(), model.shape()); }

class Runner {
 public:
  Runner(const Variables& variables, const std::string& message) : variables_(variables), message_(message) {}

  Tensors run(const std::vector<Step>& steps, Tensors values) const {
    for (const Step& step : steps) values.push_back(run(step, values));
    return values;
  }

 private:
  Tensor run(const Step& step, const Tensors& values) const {
    const Tensor x = from_end(values, step.first);
    const Tensor y = from_end(values, step.second);
    const Variable& variable = variables_[step.detail % variables_.size()];
    // A body sees the values so far and its own arguments, and gives a tensor like `x`.
    const auto call = [&](const std::vector<Step>& body, const Tensors& arguments) {
      Tensors visible = values;
      visible.insert(visible.end(), arguments.begin(), arguments.end());
      return like(run(body, visible).back(), x);
    };

    switch (step.kind) {
      case Kind::op:
        return exact_ops()[step.op % exact_ops().size()](x, y, step.detail);
      case Kind::constant:
        return step.constant;
      case Kind::read:
        return identity(variable);
      case Kind::assign:
        variable.assign(like(x, variable));
        return x;
      case Kind::ensure:
        return ensure(x, conformed(y, boolean, {}), message_, Tensors(count_placeholders(), conformed(x, int32, {})));
      case Kind::cond:
        return cond(
            conformed(y, boolean, {}), [&] { return call(step.body, {}); }, [&] { return call(step.otherwise, {}); });
      case Kind::for_loop:
        return for_loop(
            step.detail % kMostIterations,
            [&](const Tensor& i, const Tensor& now) {
              return call(step.body, {i, now});
            },
            x);
      case Kind::while_loop: {
        const Tensor count = minimum(conformed(y, int32, {}), kMostIterations);
        const auto goes_on = [&](const Tensors& now) { return now[0] < count; };
        const auto advance = [&](const Tensors& now) { return Tensors{now[0] + 1, call(step.body, now)}; };
        return while_loop(goes_on, advance, {constant(0, int32), x})[1];
      }
      case Kind::scan: {
        const auto cell = [&](const Tensor& now, const Tensor& slice) {
          return std::pair(call(step.body, {slice, now}), conformed(now, now.dtype(), {2}));
        };
        const Tensor sequence = conformed(y, y.dtype(), {step.detail % kMostIterations, 2});
        const auto [last, stacked] = scan(cell, x, sequence, {.reverse = step.second % 2 == 1});
        return step.detail % 2 == 0 ? last : stacked;
      }
    }
    std::abort();
  }

  size_t count_placeholders() const {
    size_t count = 0;
    for (size_t at = message_.find("{}"); at != std::string::npos; at = message_.find("{}", at + 2)) ++count;
    return count;
  }

  const Variables& variables_;
  const std::string& message_;
};

}  // namespace

ChosenProgram::ChosenProgram(std::string_view bytes) {
  Chooser chooser(bytes);
  steps = chooser.steps(kMostStepsInProgram, /*depth=*/0);
  rounding_step = chooser.op_step();
  for (int count = 1 + chooser.below(3); count > 0; --count) {
    arguments.push_back(chooser.tensor());
    chosen_names.arguments.push_back(chooser.text());
  }
  for (int count = 2; count > 0; --count) {
    initial_values.push_back(chooser.tensor());
    chosen_names.variables.push_back(chooser.text());
  }
  chosen_names.message = chooser.text();
  // Most texts are refused as a file's name, and then nothing else is tried. A slash would lead out of the folder.
  stem = chooser.below(4) == 3 ? chooser.text() : "model";
  std::ranges::replace(stem, '/', '_');
}

Variables ChosenProgram::make_variables(const Names& names) const {
  Variables variables;
  for (size_t i = 0; i < initial_values.size(); ++i) {
    variables.emplace_back(initial_values[i], VariableOptions{.name = names.variables[i]});
  }
  return variables;
}

Tensors ChosenProgram::run(const Tensors& inputs, const Variables& variables, const std::string& message) const {
  const Tensors values = Runner(variables, message).run(steps, inputs);
  const Tensor x = from_end(values, rounding_step.first);
  const Tensor y = from_end(values, rounding_step.second);
  const ChosenOp& rounding_op = rounding_ops()[rounding_step.op % rounding_ops().size()];
  return {values.back(), y, from_end(values, rounding_step.detail), rounding_op(x, y, 0)};
}

}  // namespace tapeflow::fuzz
