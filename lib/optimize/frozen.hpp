// Frozen variables, which a step skips even if they are listed. `set_trainable(false)` and `Parts::add_state` freeze.
#pragma once

#include <string_view>
#include <vector>

#include "tapeflow/autodiff/gradient.hpp"
#include "tapeflow/variable.hpp"

namespace tapeflow::train {

/// The positions of the frozen variables, in increasing order. A function that calls this while it is traced is traced
/// again when one of the variables is frozen or thawed.
std::vector<size_t> find_frozen(const Variables& variables);

/// The variables that `find_frozen` does not find.
Variables without_frozen(const Variables& variables);

/// Unlike a trace, a Graph is not rebuilt when a variable is frozen. This adds a node to it that throws, when it runs,
/// if a variable with a gradient has been frozen since.
void add_check_of_freezing(std::string_view optimizer, const Gradients& gradients, const Variables& variables);

/// Throws if a variable that was made with `.trainable = false` has a gradient. The user who listed it may have meant
/// it to be trained or to be skipped, and a wrong guess would go unnoticed.
void check_trainable(std::string_view optimizer, const Gradients& gradients, const Variables& variables);

}  // namespace tapeflow::train
