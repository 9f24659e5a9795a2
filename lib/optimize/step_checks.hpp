// The checks that a step makes on its arguments before it changes anything. Errors start with the name `optimizer`.
#pragma once

#include <string_view>

#include "tapeflow/autodiff/gradient.hpp"
#include "tapeflow/variable.hpp"

namespace tapeflow::train {

/// Throws if there are no variables, or if one is listed twice.
void check_variables(std::string_view optimizer, const Variables& variables);

/// Throws unless the variable's dtype has gradients.
void check_differentiable(std::string_view optimizer, const Variable& variable);

/// Throws unless there is a gradient for each variable, and each connected one has its variable's dtype and shape.
void check_gradients_fit(std::string_view optimizer, const Gradients& gradients, const Variables& variables);

/// Throws if no gradient is connected, with the likely reason.
void check_connected(std::string_view optimizer, const Gradients& gradients, const Variables& variables);

/// Throws unless `global_step` is an empty handle, or an int32 or int64 scalar.
void check_global_step(std::string_view optimizer, const Variable& global_step);

}  // namespace tapeflow::train
