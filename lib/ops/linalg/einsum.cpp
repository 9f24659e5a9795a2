// `einsum` and `tensordot`. The op takes one or two operands, and `einsum` contracts more than that a pair at a time.
#include "tapeflow/einsum.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "kernels/product/contraction.hpp"
#include "kernels/runtime/scratch.hpp"
#include "lib/dispatch/checked_call.hpp"
#include "lib/ops/linalg/equation.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/scalars/scalar_call.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

// The time to choose the order of contraction grows with the fourth power of the number of operands.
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
  const auto operand = [&](int input) {
    return kernels::Labelled{.labels = equation.inputs[input], .dims = call.shape(input).dims()};
  };
  const kernels::Labelled output{.labels = equation.output, .dims = call.output_shape().dims()};
  const auto bytes = static_cast<int64_t>(size_of(dtype));
  if (call.num_inputs() == 1) return {operand(0), output, bytes};
  return {operand(0), operand(1), output, bytes};
}

/// For bools, a product is "and" and a sum is "or". This contracts them as integers, and tests each count against zero.
Kernel logical_einsum_kernel(const OpCall& call) {
  const int last = call.num_inputs() - 1;  // With one operand, the contraction ignores its second argument.
  const int64_t first_size = call.shape(0).num_elements();
  const int64_t last_size = call.shape(last).num_elements();
  const int64_t size = call.output_shape().num_elements();
  return [=, contraction = contraction_of(call, int64)](Buffers buffers) {
    const kernels::Scratch<int64_t> first(first_size);
    const kernels::Scratch<int64_t> second(last_size);
    const kernels::Scratch<int64_t> counts(size);
    std::copy_n(buffers.in<bool>(0), first_size, first.data());
    std::copy_n(buffers.in<bool>(last), last_size, second.data());
    contraction.run(first.data(), second.data(), counts.data());
    std::copy_n(counts.data(), size, buffers.out<bool>());
  };
}

/// Some labels of an equation, and the extent of each.
struct LabelledAxes {
  std::string labels;
  Shape extents;

  void add(char label, int64_t extent) {
    labels += label;
    extents.push_back(extent);
  }
};

/// The labels of an equation, by what becomes of their axes.
struct LabelGroups {
  LabelledAxes kept;
  LabelledAxes contracted;
  // As in the kernel, an axis that only one operand has is summed before the product is taken.
  std::array<LabelledAxes, 2> own;
};

LabelGroups group_labels(const BoundEquation& equation, int num_inputs) {
  LabelGroups groups;
  for (const char label : equation.output) {
    if (!has_label(groups.kept.labels, label)) groups.kept.add(label, equation.extents.at(label));
  }
  for (const auto& [label, extent] : equation.extents) {
    if (has_label(groups.kept.labels, label)) continue;
    if (!has_label(equation.inputs[0], label)) {
      groups.own[1].add(label, extent);
    } else if (num_inputs == 2 && has_label(equation.inputs[1], label)) {
      groups.contracted.add(label, extent);
    } else {
      groups.own[0].add(label, extent);
    }
  }
  return groups;
}

void einsum_form(ScalarCall& call) {
  if (call.dtype(0) == boolean) return call.decline();
  const BoundEquation equation = bound_equation(call);
  const LabelGroups groups = group_labels(equation, call.num_inputs());
  const LabelledAxes& kept = groups.kept;
  const LabelledAxes& contracted = groups.contracted;

  const auto indices_for = [](std::string_view term, const std::string& labels, const Indices& by_label) {
    Indices at;
    for (const char label : term) at.push_back(by_label[labels.find(label)]);
    return at;
  };
  const auto operand = [&](int input, const Indices& outer) {
    const LabelledAxes& own = groups.own[input];
    const std::string labels = kept.labels + contracted.labels + own.labels;
    const auto element = [&](const Indices& own_at) {
      return call.input(input)(indices_for(equation.inputs[input], labels, joined(outer, own_at)));
    };
    return own.labels.empty() ? element({}) : call.sum(own.extents, call.dtype(0), element);
  };

  // An output label that repeats names a diagonal.
  if (kept.extents.rank() < call.output_shape().rank()) call.fill(call.output(), call.constant(0, call.dtype(0)));
  call.for_each(kept.extents, [&](const Indices& kept_at) {
    const auto product = [&](const Indices& contracted_at) {
      const Indices at = joined(kept_at, contracted_at);
      const Scalar first = operand(0, at);
      return first * operand(1, at);
    };
    const Scalar element =
        call.num_inputs() == 1 ? operand(0, kept_at) : call.sum(contracted.extents, call.dtype(0), product);
    call.output().set(indices_for(equation.output, kept.labels, kept_at), element);
  });
}

Kernel einsum_kernel(const OpCall& call) {
  if (call.dtype(0) == boolean) return logical_einsum_kernel(call);
  return visit_numeric(call.dtype(0), [&]<class T>() -> Kernel {
    return [contraction = contraction_of(call, call.dtype(0)), last = call.num_inputs() - 1](Buffers buffers) {
      contraction.run(buffers.in<T>(0), buffers.in<T>(last), buffers.out<T>());
    };
  });
}

/// The distinct letters of a term, in order, split by whether some other terms have them too.
struct Letters {
  std::string shared;
  std::string own;
};

Letters letters_of(std::string_view term, std::string_view other_terms) {
  Letters letters;
  for (const char label : term) {
    if (label == kEllipsis) continue;
    std::string& group = has_label(other_terms, label) ? letters.shared : letters.own;
    if (!has_label(group, label)) group += label;
  }
  return letters;
}

std::string ellipsis_of(std::string_view term) { return has_label(term, kEllipsis) ? std::string{kEllipsis} : ""; }

/// The axes of an operand of that rank that lie under its ellipsis, followed by the first axis of each of `letters`.
std::vector<int64_t> axes_of(std::string_view term, int rank, std::string_view letters) {
  const size_t ellipsis_at = term.find(kEllipsis);
  const int64_t ellipsis_rank = ellipsis_at == std::string_view::npos ? 0 : rank - (std::ssize(term) - 1);
  std::vector<int64_t> axes(ellipsis_rank);
  std::iota(axes.begin(), axes.end(), ellipsis_at);
  for (const char letter : letters) {
    const size_t at = term.find(letter);
    // In the term, the ellipsis is a single character.
    const int64_t shift = at > ellipsis_at ? ellipsis_rank - 1 : 0;
    axes.push_back(static_cast<int64_t>(at) + shift);
  }
  return axes;
}

/// The extents of those axes of an input, as an int64 vector.
Tensor operand_dims(const Backward& b, int input, std::string_view term, std::string_view letters) {
  const Shape& shape = b.input_shape(input);
  const std::vector<int64_t> axes = axes_of(term, shape.rank(), letters);
  if (!shape.is_fully_defined()) return gather(b.input_dims(input), IntList(axes).tensor());
  Shape extents;
  for (const int64_t axis : axes) extents.push_back(shape[axis]);
  return IntList(extents).tensor();
}

// The gradient of an operand is another einsum, in which its term and the output's change places: for "ij,jk->ik", that
// of the first operand is "ik,jk->ij". The later steps handle what this alone cannot express.
Tensor einsum_gradient(const Backward& b, int input) {
  const Equation forward = equation_of(b);
  const std::string& term = forward.inputs[input];

  Equation backward{.inputs = {forward.output}, .output = ""};
  Tensors operands = {b.upstream()};
  std::string other_terms = forward.output;
  if (b.num_inputs() == 2) {
    const int other = 1 - input;
    backward.inputs.push_back(forward.inputs[other]);
    operands.push_back(b.input(other));
    other_terms += forward.inputs[other];
  }
  const auto [shared, own] = letters_of(term, other_terms);
  backward.output = ellipsis_of(forward.output) + shared;
  Tensor gradient = einsum(backward.text(), operands);

  // Undo the broadcasting of the ellipsis.
  if (has_label(forward.output, kEllipsis)) gradient = sum_to_shape(gradient, operand_dims(b, input, term, shared));

  // A letter that only this operand has was summed over, so the gradient is constant along its axis.
  for (size_t i = 0; i < own.size(); ++i) gradient = expand_dims(gradient, -1);
  if (!own.empty()) gradient = broadcast_to(gradient, operand_dims(b, input, term, shared + own));

  // Put the axes in the operand's order. If a letter repeats in its term, this also writes the values on that diagonal.
  const std::string current_term = ellipsis_of(term) + shared + own;
  if (current_term == term) return gradient;
  return einsum(Equation{.inputs = {current_term}, .output = term}.text(), gradient);
}

// The batch is one more letter, at the front of the output and of each batched operand.
Tensors batch_einsum(const BatchedCall& call) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz";
  static_assert(kLetters.size() > size_t{2} * Shape::kMaxRank, "two operands must leave a letter unused");
  Equation equation = equation_of(call);
  const char batch_letter = kLetters[kLetters.find_first_not_of(equation.text())];

  Tensors operands;
  for (int input = 0; input < call.num_inputs(); ++input) {
    if (call.is_batched(input)) equation.inputs[input].insert(0, 1, batch_letter);
    operands.push_back(call.input(input));
  }
  equation.output.insert(0, 1, batch_letter);
  return {einsum(equation.text(), operands)};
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
                              .scalar_form(einsum_form)
                              .batching(batch_einsum)
                              .gradient(0, kInput1, [](const Backward& b) { return einsum_gradient(b, 0); })
                              .gradient(1, kInput0, [](const Backward& b) { return einsum_gradient(b, 1); });

/// The contraction of two of the operands. Its output keeps the labels that another operand or the final output has.
struct Pairing {
  size_t first;
  size_t second;
  Equation equation;
};

Pairing pair_up(const Equation& whole, size_t first, size_t second) {
  std::string other_terms = whole.output;
  for (size_t i = 0; i < whole.inputs.size(); ++i) {
    if (i != first && i != second) other_terms += whole.inputs[i];
  }
  const std::string both = whole.inputs[first] + whole.inputs[second];
  return {.first = first,
          .second = second,
          .equation = {.inputs = {whole.inputs[first], whole.inputs[second]},
                       .output = ellipsis_of(both) + letters_of(both, other_terms).shared}};
}

/// About how many elements a tensor with that term has.
double estimated_size(std::string_view term, const std::map<char, int64_t>& extents) {
  constexpr double kGuessedExtent = 32;  // For ellipses and unknown extents, which are mostly batch axes.
  double size = 1;
  for (const char label : term) {
    const int64_t extent = label == kEllipsis ? kUnknown : extents.at(label);
    size *= extent == kUnknown ? kGuessedExtent : static_cast<double>(extent);
  }
  return size;
}

/// The greedy choice of the next contraction: the pair with the smallest result.
Pairing smallest_pairing(const Equation& whole, const std::map<char, int64_t>& extents) {
  Pairing best = pair_up(whole, 0, 1);
  double best_size = std::numeric_limits<double>::infinity();
  for (size_t second = 1; second < whole.inputs.size(); ++second) {
    for (size_t first = 0; first < second; ++first) {
      Pairing pairing = pair_up(whole, first, second);
      const double size = estimated_size(pairing.equation.output, extents);
      if (size < best_size) {
        best = std::move(pairing);
        best_size = size;
      }
    }
  }
  return best;
}

/// Replaces pairs of operands by their contraction, until the op can take those that remain.
Tensor einsum_in_pairs(Equation equation, Tensors operands, const std::map<char, int64_t>& extents) {
  while (operands.size() > 2) {
    const auto [first, second, pair_equation] = smallest_pairing(equation, extents);
    operands[first] = execute(kEinsum, {operands[first], operands[second]}, {pair_equation.text()});
    equation.inputs[first] = pair_equation.output;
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
    // With one or two operands there is no order to choose, and the op's shape rule makes these checks.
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

  // Every axis starts with a label of its own. Each paired axis of `b` then takes the label of its partner in `a`.
  static_assert(Shape::kMaxRank == 8, "each of the two strings needs a letter for every axis");
  std::string term_a("abcdefgh", a.rank());
  std::string term_b("ABCDEFGH", b.rank());
  for (size_t i = 0; i < axes_a.size(); ++i) {
    const char label = term_a[axis_of("tensordot", axes_a[i], a)];
    char& paired = term_b[axis_of("tensordot", axes_b[i], b)];
    if (has_label(term_b, label) || has_label(term_a, paired)) refuse("one is named twice");
    if (differ(a.shape().dim(axes_a[i]), b.shape().dim(axes_b[i]))) refuse("their extents differ");
    paired = label;
  }

  const std::string unpaired = letters_of(term_a, term_b).own + letters_of(term_b, term_a).own;
  const Equation equation{.inputs = {term_a, term_b}, .output = unpaired};
  return einsum(equation.text(), a, b);
}

}  // namespace tapeflow
