#include "lib/ops/linalg/equation.hpp"

#include <algorithm>

#include "lib/ops/support/extents.hpp"

namespace tapeflow {
namespace {

constexpr std::string_view kDots = "...";
constexpr std::string_view kArrow = "->";

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

std::string with_ellipsis_replaced(std::string term, std::string_view replacement) {
  const size_t at = term.find(kEllipsis);
  if (at != std::string::npos) term.replace(at, 1, replacement);
  return term;
}

/// A parsed term as the user writes it.
std::string spelled(const std::string& term) { return with_ellipsis_replaced(term, kDots); }

/// The labels for the axes of an ellipsis. Broadcasting aligns the last axes, so they are numbered from the end.
std::string_view ellipsis_labels(size_t rank) {
  constexpr std::string_view kDigits = "76543210";
  static_assert(kDigits.size() == Shape::kMaxRank);
  return kDigits.substr(kDigits.size() - rank);
}

/// NumPy's default output: the ellipsis if there is one, then the letters that appear only once, in sorted order.
std::string implied_output(const std::string& input_labels) {
  std::string output;
  for (const char label : input_labels) {
    const bool appears_once = input_labels.find(label) == input_labels.rfind(label);
    if (label != kEllipsis && appears_once) output += label;
  }
  std::sort(output.begin(), output.end());
  return has_label(input_labels, kEllipsis) ? kEllipsis + output : output;
}

/// An operand's term with a label for each axis of its shape. Throws if the term has too many labels, or too few.
std::string label_every_axis(const Equation& equation, const std::string& term, const Shape& shape) {
  const bool has_ellipsis = has_label(term, kEllipsis);
  const int64_t letters = std::ssize(term) - (has_ellipsis ? 1 : 0);
  const int64_t unlabelled_axes = shape.rank() - letters;
  if (unlabelled_axes < 0 || (unlabelled_axes > 0 && !has_ellipsis)) {
    fail("the term \"{}\" of \"{}\" does not fit the shape {}", spelled(term), equation.text(), shape);
  }
  return with_ellipsis_replaced(term, ellipsis_labels(unlabelled_axes));
}

/// Records the extent of a letter. Throws if another axis with that letter has a different one.
void bind_letter(const Equation& equation, char letter, int64_t extent, std::map<char, int64_t>& extents) {
  int64_t& known = extents.try_emplace(letter, extent).first->second;
  if (differ(known, extent)) fail("in \"{}\", {} has the extents {} and {}", equation.text(), letter, known, extent);
  if (known == kUnknown) known = extent;
}

Shape broadcast_ellipses(const Equation& equation, const Shape& a, const Shape& b) {
  try {
    return broadcast_shapes(a, b);
  } catch (const Error&) {
    fail("in \"{}\", the ellipses {} and {} do not broadcast", equation.text(), a, b);
  }
}

}  // namespace

Equation Equation::parse(std::string_view text) {
  const auto refuse = [&](std::string_view why) { fail("the equation \"{}\" {}", text, why); };
  Equation equation{.inputs = {""}, .output = ""};
  bool in_output = false;

  std::string_view rest = text;
  while (!rest.empty()) {
    std::string& term = in_output ? equation.output : equation.inputs.back();
    size_t token_size = 1;
    if (is_letter(rest[0])) {
      term += rest[0];
    } else if (rest.starts_with(kDots)) {
      if (has_label(term, kEllipsis)) refuse("has two ellipses in one term");
      term += kEllipsis;
      token_size = kDots.size();
    } else if (rest[0] == ',' && !in_output) {
      equation.inputs.emplace_back();
    } else if (rest.starts_with(kArrow) && !in_output) {
      in_output = true;
      token_size = kArrow.size();
    } else if (rest[0] != ' ') {
      refuse(
          fmt::format("goes wrong at \"{}\"; write letters or ... for each operand, as in \"...ij,jk->...ik\"", rest));
    }
    rest.remove_prefix(token_size);
  }

  std::string input_labels;
  for (const std::string& term : equation.inputs) input_labels += term;
  if (!in_output) equation.output = implied_output(input_labels);
  for (const char label : equation.output) {
    if (label != kEllipsis && !has_label(input_labels, label)) refuse(fmt::format("has {} only in its output", label));
  }
  return equation;
}

std::string Equation::text() const {
  std::string text;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (i > 0) text += ',';
    text += spelled(inputs[i]);
  }
  return text + "->" + spelled(output);
}

BoundEquation::BoundEquation(const Equation& equation, const Shapes& shapes) {
  if (equation.inputs.size() != shapes.size()) {
    fail("\"{}\" has terms for {} operands, but got {}", equation.text(), equation.inputs.size(), shapes.size());
  }

  Shape broadcast;  // Of the ellipses so far.
  for (size_t i = 0; i < shapes.size(); ++i) {
    const Shape& shape = shapes[i];
    std::string labels = label_every_axis(equation, equation.inputs[i], shape);
    Shape under_ellipsis;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (is_letter(labels[axis])) {
        bind_letter(equation, labels[axis], shape.dim(axis), extents);
      } else {
        under_ellipsis.push_back(shape.dim(axis));
      }
    }
    broadcast = broadcast_ellipses(equation, broadcast, under_ellipsis);
    inputs.push_back(std::move(labels));
  }

  if (broadcast.rank() > 0 && !has_label(equation.output, kEllipsis)) {
    fail("the output of \"{}\" needs an ellipsis for the axes {}", equation.text(), broadcast);
  }
  const std::string_view digits = ellipsis_labels(broadcast.rank());
  for (int axis = 0; axis < broadcast.rank(); ++axis) extents[digits[axis]] = broadcast.dim(axis);
  output = with_ellipsis_replaced(equation.output, digits);
}

Shape BoundEquation::output_shape() const {
  Shape shape;
  for (const char label : output) shape.push_back(extents.at(label));
  return shape;
}

}  // namespace tapeflow
