// Dividing a whole loop along a batch, so that each slice goes through all the iterations on its own.
#pragma once

#include <vector>

#include "lib/plan/slices/sliced_program.hpp"

namespace tapeflow {

/// The ways to slice a step that has a `loop_body`. There is at most one, which follows from the body's first heavy
/// step.
std::vector<StepSlicing> slicings_of_loop(const Step& loop);

}  // namespace tapeflow
