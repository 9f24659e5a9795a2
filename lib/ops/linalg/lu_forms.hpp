// The scalar forms of the ops that take an LU factorisation. They serve only exported C and compiled loops, because the
// pivot rows are known only at run time, and so the loops cannot be unrolled.
#pragma once

#include "lib/scalars/scalar_call.hpp"

namespace tapeflow {

void solve_form(ScalarCall& call);
void inverse_form(ScalarCall& call);
void determinant_form(ScalarCall& call);
void log_determinant_form(ScalarCall& call);

}  // namespace tapeflow
