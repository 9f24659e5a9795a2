// Dividing a whole loop along a batch, so that each slice goes through all the iterations on its own.
#pragma once

#include <vector>

#include "lib/plan/slices/sliced_program.hpp"

namespace tapeflow {

/// For a step with a `loop_body`. There is at most one way: that of the body's first heavy step.
std::vector<StepSlicing> slicings_of_loop(const Step& loop);

}  // namespace tapeflow
