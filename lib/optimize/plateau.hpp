// Telling a plateau from a minimum. On a plateau some variables are so far off that they have lost their effect, as the
// rate of a decay that is over before the first sample has. The gradient vanishes there too.
#pragma once

#include <functional>
#include <optional>

#include "lib/optimize/convergence.hpp"

namespace tapeflow::train {

/// Evaluates at a position. It gives nothing where the loss is not finite, or throws.
using Probe = std::function<std::optional<Point>(const Tensor& position)>;

struct Plateau {
  std::optional<Point> way_down;  // A lower point beyond its edge, if one was found.
};

/// Gives nothing if `point`, at which a search has ended, is on no plateau. That usually takes one probe. The
/// variables that `is_zero` marks have no size to go by, and are left out.
std::optional<Plateau> find_plateau(const Probe& probe, const Point& point, const Tensor& is_zero, double epsilon);

}  // namespace tapeflow::train
