// What a step refuses, before it changes anything. Errors start with the optimizer's name.
#pragma once

#include <string_view>

#include "tapeflow/autodiff/gradient.hpp"
#include "tapeflow/variable.hpp"

namespace tapeflow::train {

/// There are variables, and none is listed twice.
void check_variables(std::string_view optimizer, const Variables& variables);

void check_floating(std::string_view optimizer, const Variable& variable);

/// There is a gradient for each variable, and each one that is connected has its variable's dtype and shape.
void check_gradients_fit(std::string_view optimizer, const Gradients& gradients, const Variables& variables);

/// Some gradient is connected.
void check_connected(std::string_view optimizer, const Gradients& gradients, const Variables& variables);

/// It is an empty handle or an integer scalar.
void check_global_step(std::string_view optimizer, const Variable& global_step);

}  // namespace tapeflow::train
