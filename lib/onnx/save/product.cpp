// Matrix products, einsum and determinants.
#include <algorithm>
#include <cctype>
#include <set>

#include "lib/onnx/save/call.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow::onnx::save {
namespace {

Value with_last_two_swapped(const Value& x, bool swaps) {
  const int rank = x.rank();
  return swaps ? x.transposed(concatenated({plain_layout(rank - 2), {rank - 1, rank - 2}})) : x;
}

Value product(const Call& call, bool transposes_a, bool transposes_b) {
  Writer& out = call.out();
  const Value a = with_last_two_swapped(call.input(0), transposes_a);
  const Value b = with_last_two_swapped(call.input(1), transposes_b);
  if (call.output().rank() > 2 || !is_floating(a.dtype)) {
    return call.result(out.add("MatMul", {out.plain(a), out.plain(b)}));
  }

  const Layout a_layout = a.full_layout();
  const Layout b_layout = b.full_layout();
  const Attrs attrs = {{"transA", a_layout[0] == 1}, {"transB", b_layout[0] == 1}};
  Value result = call.result(out.add("Gemm", {out.arranged(a, a_layout), out.arranged(b, b_layout)}, attrs));
  out.allow_bias(result);
  return result;
}

Value matrix_product(const Call& call) {
  return product(call, call.attr<bool>("transpose_a"), call.attr<bool>("transpose_b"));
}

Value batch_product(const Call& call) { return product(call, call.attr<bool>("adj_x"), call.attr<bool>("adj_y")); }

// The letters become lower case, in the same order, which decides the output if the equation has none.
std::string in_lower_case(std::string equation) {
  std::erase(equation, ' ');
  std::set<char> letters;
  for (const char c : equation) {
    if (std::isalpha(c) != 0) letters.insert(c);
  }
  for (char& c : equation) {
    if (letters.contains(c)) c = static_cast<char>('a' + std::distance(letters.begin(), letters.find(c)));
  }
  return equation;
}

/// The position in an equation of the last label that its output repeats, or npos.
size_t find_repeated_output(const std::string& equation) {
  const size_t output = equation.find('>');
  for (size_t at = equation.size() - 1; output != std::string::npos && at > output; --at) {
    if (equation[at] != '.' && equation.find(equation[at], output) < at) return at;
  }
  return std::string::npos;
}

std::string equation_of(const Call& call) { return in_lower_case(call.attr<std::string>("equation")); }

bool gives_diagonal(const Call& call) { return find_repeated_output(equation_of(call)) != std::string::npos; }

// The gradient of a trace repeats a label in its output, which ONNX does not allow.
Tensor contraction_on_diagonal(const Operands& x) {
  const std::string equation = equation_of(x.call);
  const size_t start = equation.find('>') + 1;
  const auto axis_at = [&](size_t at) {
    const bool is_after_ellipsis = equation.find('.', start) < at;
    return static_cast<int>(is_after_ellipsis ? x.call.output().rank() - (equation.size() - at) : at - start);
  };
  const size_t repeated = find_repeated_output(equation);
  const int first = axis_at(equation.find(equation[repeated], start));
  const int second = axis_at(repeated);
  const Tensor rest = execute_op("Einsum", x.all, {{"equation", std::string(equation).erase(repeated, 1)}})[0];
  const auto positions = [&](int axis) {
    return with_trailing_axes(range(extent(rest, first)), rest.rank() + 1 - axis);
  };
  return where(positions(first) == positions(second), expand_dims(rest, second), 0);
}

// In ONNX every ellipsis stands for the same number of axes.
Value contraction(const Call& call) {
  constexpr std::string_view kEllipsis = "...";
  const std::string equation = equation_of(call);
  std::vector<std::string_view> terms;
  int widest = 0;
  const auto ellipsis_axes = [&](size_t i) {
    return call.inputs()[i].rank() - std::ssize(terms[i]) + std::ssize(kEllipsis);
  };
  for (size_t start = 0; terms.size() < call.inputs().size(); start += terms.back().size() + 1) {
    const std::string_view rest = std::string_view(equation).substr(start);
    terms.push_back(rest.substr(0, rest.find_first_of(",-")));
    if (terms.back().find(kEllipsis) != std::string::npos) {
      widest = std::max<int>(widest, ellipsis_axes(terms.size() - 1));
    }
  }

  Names names;
  for (size_t i = 0; i < terms.size(); ++i) {
    Value operand = call.inputs()[i];
    const size_t dots = terms[i].find(kEllipsis);
    for (auto axes = ellipsis_axes(i); dots != std::string::npos && axes < widest; ++axes) {
      operand = operand.with_unit_axis(static_cast<int>(dots));
    }
    names.push_back(call.out().plain(operand));
  }
  return call.result(call.out().add("Einsum", names, {{"equation", equation}}));
}

}  // namespace

Rules product_rules() {
  return {
      {"MatMul", in_int64, takes<uint8>},
      {"MatMul", matrix_product},
      {"BatchMatMulV2", in_int64, takes<uint8>},
      {"BatchMatMulV2", batch_product},
      {"Einsum", in_int64, takes<int32, uint8, boolean>},
      {"Einsum", contraction_on_diagonal, gives_diagonal},
      {"Einsum", contraction},
      {"MatrixDeterminant", [](const Call& call) { return call.result(call.out().add("Det", {call.plain(0)})); }},
  };
}

}  // namespace tapeflow::onnx::save
