// What a shape rule can know of a shape that a graph computes, such as `stack({batch, 4, 4})`.
#pragma once

#include "lib/dispatch/tracer.hpp"

namespace tapeflow {

/// The payload of a symbolic integer vector that is short enough to be a shape, and whose values are not all known.
struct ComputedShape : Symbol {
  using Symbol::Symbol;

  /// The entries that are the same in every run. The others are Shape::kUnknown, and so are negative ones.
  virtual Shape known_extents() const = 0;
};

/// The same for an input for which `call.ints` gave nothing. It must be a vector of `length` integers when it runs.
Shape known_extents(const OpCall& call, int input, int64_t length);

}  // namespace tapeflow
