// Gating gradients: control dependencies that keep each of several gradients from being used until all are computed.
//
// TensorFlow runs independent nodes in any order, so without a gate an update could change a variable that another
// gradient has yet to read. The nodes have the names that TensorFlow's `tuple` gives them.
#pragma once

#include <span>

#include "tapeflow/autodiff/gradient.hpp"

namespace tapeflow {

/// The same symbolic gradients, each of which waits for all the others.
Gradients gated(Gradients gradients);

/// Gates the gradients that one node's rule gave, if it gave more than one.
void gate_results_of_rule(std::span<Gradient> results);

}  // namespace tapeflow
