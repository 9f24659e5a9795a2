// Adding up the terms of a gradient.
#pragma once

#include "tapeflow/gradient.hpp"

namespace tapeflow {

/// The sum of one or more connected gradients. Sparse terms concatenate, and become dense if any term is.
Gradient sum_gradients(const Gradients& terms);

/// The same gradient with each index once.
IndexedSlices sum_repeated_rows(const IndexedSlices& slices);

}  // namespace tapeflow
