// Parsing an einsum equation such as "bij,bjk->bik", and matching it against shapes. A "term" is the text for one
// operand or for the output, and has a "label" for each axis.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tapeflow/shape.hpp"

namespace tapeflow {

/// In a parsed term, one character stands for `...`.
inline constexpr char kEllipsis = '.';

/// A term for each operand, and one for the output.
struct Equation {
  std::vector<std::string> inputs;
  std::string output;

  /// Throws if the text is malformed. Without "->", the output is inferred as in NumPy.
  static Equation parse(std::string_view text);
  /// The equation with an explicit output and no spaces.
  std::string text() const;
};

/// An equation matched against the shapes of its operands. Each ellipsis is replaced by one digit for each of its axes,
/// so that every axis has a label.
struct BoundEquation : Equation {
  /// Throws unless the shapes fit.
  BoundEquation(const Equation& equation, const Shapes& shapes);
  Shape output_shape() const;

  std::map<char, int64_t> extents;  // Of each label.
};

inline bool has_label(std::string_view term, char label) { return term.find(label) != std::string_view::npos; }

}  // namespace tapeflow
