// Einsum. The op takes one or two operands, and the typed function chains it for more.
#include "tapeflow/einsum.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "kernels/product/contraction.hpp"
#include "kernels/runtime/scratch.hpp"
#include "lib/dispatch/checked_call.hpp"
#include "lib/ops/linalg/equation.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/extents.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

// Choosing their order takes a time that grows with the fourth power of their number.
constexpr size_t kMaxOperands = 64;

Equation equation_of(const OpAttributes& call) { return Equation::parse(call.attr<std::string>("equation")); }

BoundEquation bound_equation(const OpCall& call) {
  if (call.num_inputs() > 2) fail("the op takes one or two operands, not {}; tf::einsum takes more", call.num_inputs());
  Shapes shapes;
  for (int input = 0; input < call.num_inputs(); ++input) shapes.push_back(call.shape(input));
  return {equation_of(call), shapes};
}

kernels::Contraction contraction_of(const OpCall& call, DType dtype) {
  const BoundEquation equation = bound_equation(call);
  const auto operand = [&](int input) { return kernels::Labelled{equation.inputs[input], call.shape(input).dims()}; };
  const kernels::Labelled output{equation.output, call.output_shape().dims()};
  const auto bytes = static_cast<int64_t>(size_of(dtype));
  if (call.num_inputs() == 1) return {operand(0), output, bytes};
  return {operand(0), operand(1), output, bytes};
}

/// A sum of bools is true if the count of its true terms is not zero.
Kernel logical_einsum_kernel(const OpCall& call) {
  const int last = call.num_inputs() - 1;
  return [last, contraction = contraction_of(call, int64), first_size = call.shape(0).num_elements(),
          last_size = call.shape(last).num_elements(), size = call.output_shape().num_elements()](Buffers buffers) {
    const kernels::Scratch<int64_t> first(first_size);
    const kernels::Scratch<int64_t> second(last_size);
    const kernels::Scratch<int64_t> counts(size);
    std::copy_n(buffers.in<bool>(0), first_size, first.data());
    std::copy_n(buffers.in<bool>(last), last_size, second.data());
    contraction.run(first.data(), second.data(), counts.data());
    std::copy_n(counts.data(), size, buffers.out<bool>());
  };
}

Kernel einsum_kernel(const OpCall& call) {
  if (call.dtype(0) == boolean) return logical_einsum_kernel(call);
  return visit_numeric(call.dtype(0), [&]<class T>() -> Kernel {
    return [contraction = contraction_of(call, call.dtype(0)), last = call.num_inputs() - 1](Buffers buffers) {
      contraction.run(buffers.in<T>(0), buffers.in<T>(last), buffers.out<T>());
    };
  });
}

/// The letters of a term, once each, that are or are not among `others`.
std::string letters_of(std::string_view term, std::string_view others, bool shared) {
  std::string letters;
  for (const char label : term) {
    if (label != kEllipsis && !has_label(letters, label) && has_label(others, label) == shared) letters += label;
  }
  return letters;
}

std::string ellipsis_of(std::string_view term) { return has_label(term, kEllipsis) ? std::string{kEllipsis} : ""; }

/// The extents of an operand's ellipsis, and then those of some of its letters.
Tensor operand_dims(const Backward& b, int input, const std::string& term, std::string_view letters) {
  const Shape& shape = b.input_shape(input);
  const size_t dots = term.find(kEllipsis);
  const size_t extra = shape.rank() - term.size();  // How many more axes than one the ellipsis has.
  std::vector<int64_t> axes(dots == std::string::npos ? 0 : extra + 1);
  std::iota(axes.begin(), axes.end(), dots);
  for (const char label : letters) {
    const size_t at = term.find(label);
    axes.push_back(static_cast<int64_t>(at < dots ? at : at + extra));
  }
  if (!shape.is_fully_defined()) return gather(b.input_dims(input), IntList(axes).tensor());
  for (int64_t& axis : axes) axis = shape[axis];
  return IntList(axes).tensor();
}

Tensor einsum_gradient(const Backward& b, int input) {
  const Equation forward = equation_of(b);
  const std::string& term = forward.inputs[input];
  Equation backward{.inputs = {forward.output}, .output = ""};
  Tensors operands = {b.upstream()};
  std::string elsewhere = forward.output;
  if (b.num_inputs() == 2) {
    backward.inputs.push_back(forward.inputs[1 - input]);
    operands.push_back(b.input(1 - input));
    elsewhere += forward.inputs[1 - input];
  }
  const std::string shared = letters_of(term, elsewhere, true);
  backward.output = ellipsis_of(forward.output) + shared;
  Tensor gradient = einsum(backward.text(), operands);
  if (has_label(forward.output, kEllipsis)) gradient = sum_to_shape(gradient, operand_dims(b, input, term, shared));

  // Along a label that this operand alone has, the gradient is constant.
  const std::string own = letters_of(term, elsewhere, false);
  for (size_t i = 0; i < own.size(); ++i) gradient = expand_dims(gradient, -1);
  if (!own.empty()) gradient = broadcast_to(gradient, operand_dims(b, input, term, shared + own));

  const Equation into_place{.inputs = {ellipsis_of(term) + shared + own}, .output = term};
  return into_place.inputs[0] == term ? gradient : einsum(into_place.text(), gradient);
}

constexpr OpDef kEinsum = OpDef("Einsum")
                              .inputs("inputs", "T", "N")
                              .output("output", "T")
                              .attr("equation", AttrKind::string)
                              .attr("N", AttrKind::integer)
                              .at_least(1)
                              .type("T", kAnyType)
                              .shape([](const OpCall& call) { return bound_equation(call).output_shape(); })
                              .kernel(einsum_kernel)
                              .gradient(0, kInput1, [](const Backward& b) { return einsum_gradient(b, 0); })
                              .gradient(1, kInput0, [](const Backward& b) { return einsum_gradient(b, 1); });

/// Multiplying two of the operands, and keeping the labels that are still needed.
struct Pairing {
  size_t first;
  size_t second;
  Equation equation;
};

Pairing pair_up(const Equation& whole, size_t first, size_t second) {
  std::string elsewhere = whole.output;
  for (size_t i = 0; i < whole.inputs.size(); ++i) {
    if (i != first && i != second) elsewhere += whole.inputs[i];
  }
  const std::string both = whole.inputs[first] + whole.inputs[second];
  return {first,
          second,
          {{whole.inputs[first], whole.inputs[second]}, ellipsis_of(both) + letters_of(both, elsewhere, true)}};
}

Pairing smallest_pairing(const Equation& whole, const std::map<char, int64_t>& extents) {
  constexpr double kGuessedExtent = 32;  // For ellipses and unknown extents, which are mostly batches.
  Pairing best = pair_up(whole, 0, 1);
  double best_size = std::numeric_limits<double>::infinity();
  for (size_t second = 1; second < whole.inputs.size(); ++second) {
    for (size_t first = 0; first < second; ++first) {
      Pairing pairing = pair_up(whole, first, second);
      double size = 1;
      for (const char label : pairing.equation.output) {
        size *= label == kEllipsis || extents.at(label) == kUnknown ? kGuessedExtent
                                                                    : static_cast<double>(extents.at(label));
      }
      if (size < best_size) best = std::move(pairing);
      best_size = std::min(size, best_size);
    }
  }
  return best;
}

Tensor einsum_in_pairs(Equation equation, Tensors operands, const std::map<char, int64_t>& extents) {
  while (operands.size() > 2) {
    const auto [first, second, step] = smallest_pairing(equation, extents);
    operands[first] = execute(kEinsum, {operands[first], operands[second]}, {step.text()});
    equation.inputs[first] = step.output;
    operands.erase(operands.begin() + static_cast<ptrdiff_t>(second));
    equation.inputs.erase(equation.inputs.begin() + static_cast<ptrdiff_t>(second));
  }
  return execute(kEinsum, inputs_of(operands), {equation.text()});
}

}  // namespace

OpList einsum_ops() {
  static constexpr const OpDef* kOps[] = {&kEinsum};
  return kOps;
}

Tensor einsum(std::string_view equation, const Tensors& operands) {
  Equation parsed;
  std::map<char, int64_t> extents;
  try {
    if (operands.size() > kMaxOperands) {
      fail("{} operands are more than the limit of {}; multiply them in groups", operands.size(), kMaxOperands);
    }
    parsed = Equation::parse(equation);
    Shapes shapes;
    for (const Tensor& operand : operands) shapes.push_back(operand.shape());
    if (operands.size() != 1 && operands.size() != 2) extents = BoundEquation(parsed, shapes).extents;
  } catch (...) {
    rethrow_from(kEinsum.name());
  }
  return einsum_in_pairs(std::move(parsed), operands, extents);
}

Tensor tensordot(const Tensor& a, const Tensor& b, int64_t axes) {
  if (axes < 0 || axes > std::min(a.rank(), b.rank())) {
    fail("tensordot: cannot sum over {} axes of {} and {}", axes, a.shape(), b.shape());
  }
  std::vector<int64_t> last(axes);
  std::vector<int64_t> first(axes);
  std::iota(last.begin(), last.end(), -axes);
  std::iota(first.begin(), first.end(), 0);
  return tensordot(a, b, last, first);
}

Tensor tensordot(const Tensor& a, const Tensor& b, const std::vector<int64_t>& axes_a,
                 const std::vector<int64_t>& axes_b) {
  const auto refuse = [&](std::string_view why) {
    fail("tensordot: cannot pair the axes {} of {} with {} of {}: {}", list_to_string(axes_a), a.shape(),
         list_to_string(axes_b), b.shape(), why);
  };
  if (axes_a.size() != axes_b.size()) refuse("their numbers differ");
  std::string term_a("abcdefgh", a.rank());
  std::string term_b("ABCDEFGH", b.rank());
  for (size_t i = 0; i < axes_a.size(); ++i) {
    const char label = term_a[axis_of("tensordot", axes_a[i], a)];
    char& paired = term_b[axis_of("tensordot", axes_b[i], b)];
    if (has_label(term_b, label) || has_label(term_a, paired)) refuse("one is named twice");
    if (differ(a.shape().dim(axes_a[i]), b.shape().dim(axes_b[i]))) refuse("their extents differ");
    paired = label;
  }
  const Equation equation{{term_a, term_b}, letters_of(term_a, term_b, false) + letters_of(term_b, term_a, false)};
  return einsum(equation.text(), a, b);
}

}  // namespace tapeflow
