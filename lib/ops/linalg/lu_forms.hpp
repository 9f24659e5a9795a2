// The scalar forms of the ops that take an LU factorisation. Only that of Lu itself can be unrolled. The others serve
// only exported C and compiled loops.
#pragma once

#include "lib/scalars/scalar_call.hpp"

namespace tapeflow {

void lu_form(ScalarCall& call);
void solve_form(ScalarCall& call);
void inverse_form(ScalarCall& call);
void determinant_form(ScalarCall& call);
void log_determinant_form(ScalarCall& call);

}  // namespace tapeflow
