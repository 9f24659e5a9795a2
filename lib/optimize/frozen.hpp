// Which of the listed variables a step leaves alone. A trace that asks is made again when one is frozen or thawed.
#pragma once

#include <string_view>
#include <vector>

#include "tapeflow/autodiff/gradient.hpp"
#include "tapeflow/variable.hpp"

namespace tapeflow::train {

/// The positions of the variables that are frozen.
std::vector<size_t> find_frozen(const Variables& variables);

/// The others.
Variables without_frozen(const Variables& variables);

/// Adds a node to the Graph that throws when it runs, if one of the variables that have gradients is frozen by then.
void add_check_of_freezing(std::string_view optimizer, const Gradients& gradients, const Variables& variables);

/// Throws if a variable that was made with `.trainable = false` has a gradient. Whoever listed it may have meant it to
/// move or to stay, and either guess would be wrong in silence.
void check_trainable(std::string_view optimizer, const Gradients& gradients, const Variables& variables);

}  // namespace tapeflow::train
