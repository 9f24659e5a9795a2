// The equations of einsum.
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

  /// Throws for bad text. An output that is left out is worked out.
  static Equation parse(std::string_view text);
  std::string text() const;
};

/// An equation applied to shapes. Each ellipsis is replaced by a digit for each of its axes.
struct BoundEquation : Equation {
  /// Throws unless the shapes fit.
  BoundEquation(const Equation& equation, const Shapes& shapes);
  Shape output_shape() const;

  std::map<char, int64_t> extents;
};

inline bool has_label(std::string_view term, char label) { return term.find(label) != std::string_view::npos; }

}  // namespace tapeflow
