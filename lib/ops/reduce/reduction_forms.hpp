// The scalar forms of the reductions. As in the kernels, a mean or a norm does not overflow on the way, and the mean
// of equal terms is exact.
#pragma once

#include <cstdint>
#include <functional>

#include "lib/scalars/scalar_call.hpp"

namespace tapeflow {

/// The input elements that go into one element of a reduction's output.
struct Terms {
  ScalarCall& call;
  DType dtype;
  Shape extents;
  ScalarCall::Term at;

  int64_t count() const { return extents.num_elements(); }
  /// The results of a function for each term.
  Terms mapped(DType result, const std::function<Scalar(Scalar)>& function) const;
  Scalar combined(Primitive function, Scalar identity) const { return call.reduce(extents, function, identity, at); }
};

/// All the elements of an input.
Terms all_terms_of(ScalarCall& call, int input);
/// The row of an input along its last axis, at the indices `outer` along the others.
Terms row_of(ScalarCall& call, const Elements& rows, const Indices& outer);

Scalar sum_of_terms(const Terms& terms);
Scalar mean_of_terms(const Terms& terms);
Scalar product_of_terms(const Terms& terms);
Scalar largest_of_terms(const Terms& terms);
Scalar smallest_of_terms(const Terms& terms);
Scalar all_of_terms(const Terms& terms);
Scalar any_of_terms(const Terms& terms);

/// A sum of squares that can neither overflow nor underflow: the terms were multiplied by `scale` first.
struct ScaledSquares {
  Scalar sum;
  Scalar scale;
};
ScaledSquares scaled_squares_of(const Terms& terms);

/// Reduces the first input over the axes that have a bit in `axes`, or else over those that the second input lists.
void reduction_form(ScalarCall& call, uint32_t axes, const std::function<Scalar(const Terms&)>& reduce);
void reduction_form(ScalarCall& call, const std::function<Scalar(const Terms&)>& reduce);

}  // namespace tapeflow
