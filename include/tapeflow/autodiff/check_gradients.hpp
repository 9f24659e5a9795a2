// Checking a function's gradients against finite differences.
//
// See docs/guide/debugging.md for examples.
#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "tapeflow/autodiff/derivatives.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The options of `check_gradients`. The float32 defaults apply if any argument or result is float32.
struct CheckGradientsOptions {
  int order = 1;  ///< The highest order of derivative to check, from 1 to 4.
  /// How far an element x is moved, in units of max(1, |x|). By default 1e-6, or 2e-3 for float32.
  std::optional<double> step = {};
  /// The error allowed relative to the derivative. By default 1e-5, or 1e-2 for float32.
  std::optional<double> rtol = {};
  std::optional<double> atol = {};  ///< The absolute error allowed in addition. By default 1e-7, or 1e-3 for float32.
};

/// A derivative on which the tape and finite differences disagree.
struct GradientMismatch {
  int order;                   ///< 1 for the gradient, 2 for the gradient's gradient, and so on.
  int argument;                ///< The position of the tensor among all the tensors of the arguments.
  std::vector<int64_t> index;  ///< The position of the element in that tensor.
  double recorded;             ///< The derivative according to the tape.
  double numeric;              ///< The derivative according to central differences.
};

/// The result of `check_gradients`. Pass it to `tf::print` to see the mismatches.
struct GradientReport {
  int64_t checked = 0;                            ///< How many derivatives were compared.
  double largest_error = 0;                       ///< The largest absolute difference among them.
  std::vector<GradientMismatch> mismatches = {};  ///< Those that differ or are not finite, worst first.
  bool in_float32 = false;                        ///< Whether differences were taken in float32, which is coarse.

  /// Whether all derivatives agree.
  bool ok() const { return mismatches.empty(); }
};

/// Formats the report as a summary line, followed by a line for each of the ten worst mismatches.
std::string to_string(const GradientReport& report);
/// Writes `to_string(report)`.
std::ostream& operator<<(std::ostream& out, const GradientReport& report);

namespace detail {
GradientReport check_flat_gradients(const FlatFunction& f, const Tensors& point, const CheckGradientsOptions& options);
}

/// Compares the gradient of `f` at `x` with central differences. It does not throw for a mismatch, so check the
/// report's `ok()`. Use float64 if you can.
///
/// `x` takes the same forms as for `vjp`, and must be concrete. `f` runs eagerly, twice for each element of `x`, and
/// with the same random draws each time. If its results have several elements, they are summed with fixed, unequal
/// weights. Only the arguments are varied. If `f` ignores them and reads a variable from `x` instead, this throws.
template <class F, class X = Tensors>
GradientReport check_gradients(F f, const X& x, const CheckGradientsOptions& options = {}) {
  if constexpr (detail::check_differentiable<F, X>()) {
    detail::Flattened flat(f, detail::as_point(x));
    return detail::check_flat_gradients(flat.function(), flat.point(), options);
  } else {
    return {};
  }
}

/// Like `check_gradients`, for the gradient of `loss()` with respect to variables, such as a model's weights. It
/// assigns to them while it runs, and then restores their values. A mismatch's `argument` is a position in `variables`.
GradientReport check_variable_gradients(const std::function<Tensor()>& loss, const Variables& variables,
                                        const CheckGradientsOptions& options = {});

}  // namespace tapeflow
#pragma GCC visibility pop
