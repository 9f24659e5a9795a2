// The scalar forms of the optimizers' ops, with which a training step is exported. They follow kernels/nn/update.cpp
// and kernels/nn/schedule.cpp.
#pragma once

#include "kernels/nn/update.hpp"
#include "lib/scalars/scalar_call.hpp"

namespace tapeflow {

/// The inputs are the variable and its slots, the learning rate, Adam's correction if the rule has one, and the
/// gradient. The rate of `settings` is not used.
void dense_update_form(ScalarCall& call, const kernels::UpdateSettings& settings, int num_variables);

void begin_step_form(ScalarCall& call);
void adam_powers_form(ScalarCall& call);

}  // namespace tapeflow
