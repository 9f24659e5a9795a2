// Comparing a function's gradients with finite differences.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "tapeflow/autodiff/derivatives.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The options of `check_gradients`. The step and the tolerances each have two defaults: one for float64, and one, in
/// parentheses, that applies if any argument or result is float32.
struct CheckGradientsOptions {
  int order = 1;                    ///< The highest order of derivative to check, from 1 to 4.
  std::optional<double> step = {};  ///< How far an element x is moved, in units of max(1, |x|): 1e-6 (2e-3).
  std::optional<double> rtol = {};  ///< The error allowed relative to the derivative: 1e-5 (1e-2).
  std::optional<double> atol = {};  ///< The absolute error allowed in addition: 1e-7 (1e-3).
};

/// A derivative on which the tape and finite differences disagree.
struct GradientMismatch {
  int order;                   ///< 1 for the gradient, 2 for the gradient's gradient, and so on.
  int argument;                ///< The position of the tensor among all those of the arguments.
  std::vector<int64_t> index;  ///< The element of that tensor.
  double recorded;             ///< What the tape gave.
  double numeric;              ///< What central differences gave.
};

/// What `check_gradients` found.
struct GradientReport {
  int64_t checked = 0;                            ///< How many derivatives were compared.
  double largest_error = 0;                       ///< The largest absolute difference among them.
  std::vector<GradientMismatch> mismatches = {};  ///< Those that differ or are not finite, worst first.
  bool in_float32 = false;                        ///< Whether differences were taken in float32, which is coarse.

  /// Whether all derivatives agree.
  bool ok() const { return mismatches.empty(); }
};

/// A summary line, followed by a line for each of the ten worst mismatches.
std::string to_string(const GradientReport& report);
/// Writes `to_string(report)`.
std::ostream& operator<<(std::ostream& out, const GradientReport& report);

namespace detail {
GradientReport check_flat_gradients(const FlatFunction& f, const Tensors& point, const CheckGradientsOptions& options);
}

/// Compares the gradient of `f` at `x` with central differences. `x` takes the same forms as for `vjp`, and must have
/// known values. `f` runs eagerly, twice for each element of `x`, and with the same random draws each time. If its
/// results have several elements, they are summed with fixed, unequal weights.
template <class F, class X = Tensors>
GradientReport check_gradients(F f, const X& x, const CheckGradientsOptions& options = {}) {
  if constexpr (detail::check_differentiable<F, X>()) {
    detail::Flattened flat(f, detail::as_point(x));
    return detail::check_flat_gradients(flat.function(), flat.point(), options);
  } else {
    return {};
  }
}

}  // namespace tapeflow
#pragma GCC visibility pop
