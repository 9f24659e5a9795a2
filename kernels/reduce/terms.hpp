// Visiting the terms of a reduction one by one, for the rare outputs that the vector loops cannot compute accurately.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/reduce/reduce.hpp"

namespace tapeflow::kernels {

/// Calls `visit(offset)` for each combination of positions along the axes `axis`, `axis + 2`, ... that are less than
/// `end`. As kept and reduced axes alternate, these axes are all kept or all reduced. Offsets are into the input, and
/// count from `start`. Stops and returns false as soon as a call does.
template <class Visit>
bool visit_alternate_axes(const Reduction& shape, int axis, int end, int64_t start, const Visit& visit) {
  if (axis >= end) return visit(start);

  int64_t stride = 1;
  for (int inner = axis + 1; inner < shape.rank; ++inner) stride *= shape.dims[inner];

  const bool innermost = axis + 2 >= end;
  for (int64_t i = 0; i < shape.dims[axis]; ++i) {
    const int64_t offset = start + i * stride;
    const bool goes_on = innermost ? visit(offset) : visit_alternate_axes(shape, axis + 2, end, offset, visit);
    if (!goes_on) return false;
  }
  return true;
}

/// Consecutive outputs whose first terms are evenly spaced in the input.
struct OutputRun {
  static constexpr int64_t kLongest = 256;  // One doubtful output makes its whole run be checked, so runs are short.

  int64_t output;  // The index of the first output.
  int64_t count;
  int64_t first_term;  // The offset in the input of the first output's first term.
  int64_t stride;      // The distance to the next output's first term.
};

/// Covers the outputs with calls of `body(run)`.
template <class Body>
void for_each_output_run(const Reduction& shape, const Body& body) {
  if (shape.outputs == 1) {
    body(OutputRun{.output = 0, .count = 1, .first_term = 0, .stride = 1});
    return;
  }

  // Runs lie along the last kept axis.
  const bool ends_reduced = shape.is_reduced(shape.rank - 1);
  const int last_kept = ends_reduced ? shape.rank - 2 : shape.rank - 1;
  const int64_t extent = shape.dims[last_kept];
  const int64_t stride = ends_reduced ? shape.dims[shape.rank - 1] : 1;

  const int first_kept = shape.first_is_reduced ? 1 : 0;
  int64_t output = 0;
  visit_alternate_axes(shape, first_kept, last_kept, /*start=*/0, [&](int64_t offset) {
    for (int64_t done = 0; done < extent; done += OutputRun::kLongest) {
      body(OutputRun{.output = output + done,
                     .count = std::min(OutputRun::kLongest, extent - done),
                     .first_term = offset + done * stride,
                     .stride = stride});
    }
    output += extent;
    return true;
  });
}

/// The offset in the input of one output's first term.
inline int64_t first_term_of(const Reduction& shape, int64_t output) {
  int64_t offset = 0;
  int64_t stride = 1;
  for (int axis = shape.rank - 1; axis >= 0; --axis) {
    if (!shape.is_reduced(axis)) {
      offset += output % shape.dims[axis] * stride;
      output /= shape.dims[axis];
    }
    stride *= shape.dims[axis];
  }
  return offset;
}

/// Whether `holds(term)` is true of every term of the output whose first term is at `first`. It stops at the first
/// term of which it is false.
template <class T, class Predicate>
bool all_terms(const Reduction& shape, const T* first, const Predicate& holds) {
  const int first_reduced = shape.first_is_reduced ? 0 : 1;
  return visit_alternate_axes(shape, first_reduced, shape.rank, /*start=*/0,
                              [&](int64_t offset) { return holds(first[offset]); });
}

/// Calls `body(term)` for every term of the output whose first term is at `first`.
template <class T, class Body>
void for_each_term(const Reduction& shape, const T* first, const Body& body) {
  all_terms(shape, first, [&](T term) {
    body(term);
    return true;
  });
}

}  // namespace tapeflow::kernels
