#include "lib/ops/linalg/equation.hpp"

#include <algorithm>

#include "lib/ops/support/extents.hpp"

namespace tapeflow {
namespace {

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

std::string spelled(std::string term) {
  const size_t at = term.find(kEllipsis);
  return at == std::string::npos ? term : term.replace(at, 1, "...");
}

std::string implied_output(const std::string& input_labels) {
  std::string output;
  for (const char label : input_labels) {
    if (label != kEllipsis && input_labels.find(label) == input_labels.rfind(label)) output += label;
  }
  std::sort(output.begin(), output.end());
  return has_label(input_labels, kEllipsis) ? kEllipsis + output : output;
}

/// Broadcast axes line up at the last, so they are numbered from there.
std::string expanded(std::string term, size_t ellipsis_rank) {
  constexpr std::string_view kDigits = "76543210";
  const size_t at = term.find(kEllipsis);
  return at == std::string::npos ? term : term.replace(at, 1, kDigits.substr(kDigits.size() - ellipsis_rank));
}

}  // namespace

Equation Equation::parse(std::string_view text) {
  const auto refuse = [&](std::string_view why) { fail("the equation \"{}\" {}", text, why); };
  Equation equation{.inputs = {""}, .output = ""};
  std::string input_labels;
  bool in_output = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view rest = text.substr(at);
    std::string& term = in_output ? equation.output : equation.inputs.back();
    if (is_letter(rest[0]) || rest.starts_with("...")) {
      if (rest[0] == kEllipsis && has_label(term, kEllipsis)) refuse("has two ellipses in one term");
      if (rest[0] == kEllipsis) at += 2;
      term += rest[0];
      if (!in_output) input_labels += rest[0];
    } else if (rest[0] == ',' && !in_output) {
      equation.inputs.emplace_back();
    } else if (rest.starts_with("->") && !in_output) {
      in_output = true;
      ++at;
    } else if (rest[0] != ' ') {
      refuse(
          fmt::format("goes wrong at \"{}\"; write letters or ... for each operand, as in \"...ij,jk->...ik\"", rest));
    }
  }
  if (!in_output) equation.output = implied_output(input_labels);
  for (const char label : equation.output) {
    if (label != kEllipsis && !has_label(input_labels, label)) refuse(fmt::format("has {} only in its output", label));
  }
  return equation;
}

std::string Equation::text() const {
  std::string text;
  for (const std::string& term : inputs) text += spelled(term) + ",";
  text.pop_back();
  return text + "->" + spelled(output);
}

BoundEquation::BoundEquation(const Equation& equation, const Shapes& shapes) {
  if (equation.inputs.size() != shapes.size()) {
    fail("\"{}\" has terms for {} operands, but got {}", equation.text(), equation.inputs.size(), shapes.size());
  }
  Shape broadcast;
  for (size_t i = 0; i < shapes.size(); ++i) {
    const std::string& term = equation.inputs[i];
    const bool open = has_label(term, kEllipsis);
    const int64_t unnamed = shapes[i].rank() - std::ssize(term) + (open ? 1 : 0);
    if (unnamed < 0 || (unnamed > 0 && !open)) {
      fail("the term \"{}\" of \"{}\" does not fit the shape {}", spelled(term), equation.text(), shapes[i]);
    }
    inputs.push_back(expanded(term, unnamed));
    Shape covered;
    for (int axis = 0; axis < shapes[i].rank(); ++axis) {
      const char label = inputs[i][axis];
      const int64_t extent = shapes[i].dim(axis);
      if (!is_letter(label)) {
        covered.push_back(extent);
        continue;
      }
      int64_t& known = extents.try_emplace(label, extent).first->second;
      if (differ(known, extent)) fail("in \"{}\", {} has the extents {} and {}", equation.text(), label, known, extent);
      known = std::max(known, extent);
    }
    try {
      broadcast = broadcast_shapes(broadcast, covered);
    } catch (const Error&) {
      fail("in \"{}\", the ellipses {} and {} do not broadcast", equation.text(), broadcast, covered);
    }
  }
  if (broadcast.rank() > 0 && !has_label(equation.output, kEllipsis)) {
    fail("the output of \"{}\" needs an ellipsis for the axes {}", equation.text(), broadcast);
  }
  const std::string digits = expanded({kEllipsis}, broadcast.rank());
  for (int axis = 0; axis < broadcast.rank(); ++axis) extents[digits[axis]] = broadcast.dim(axis);
  output = expanded(equation.output, broadcast.rank());
}

Shape BoundEquation::output_shape() const {
  Shape shape;
  for (const char label : output) shape.push_back(extents.at(label));
  return shape;
}

}  // namespace tapeflow
