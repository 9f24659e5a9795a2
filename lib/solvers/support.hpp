// What the solvers share: facts about dtypes, checks of their arguments, and small helpers on tensors.
#pragma once

#include <string_view>

#include "lib/core/errors/fail.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/extend/attach_gradient.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/solvers/per_element.hpp"

namespace tapeflow::solvers {

/// The most unknowns for which a solver forms a dense square matrix, which then takes 800 MB.
inline constexpr int64_t kMostUnknowns = 10'000;

/// A scope that collects the tolerances of the gradient rules that run or are traced on its thread. The derivatives of
/// a solver such as `odeint` may be far less accurate than their dtype, which `least_squares` cannot tell from their
/// values.
class DerivativeTolerance {
 public:
  DerivativeTolerance();
  ~DerivativeTolerance();
  DerivativeTolerance(const DerivativeTolerance&) = delete;
  DerivativeTolerance& operator=(const DerivativeTolerance&) = delete;

  /// For a rule whose results hold to this relative error.
  static void report(double tolerance);
  double loosest() const { return loosest_; }

 private:
  DerivativeTolerance* outer_;
  double loosest_ = 0;
};

double epsilon_of(DType dtype);
double smallest_normal_of(DType dtype);

/// Throws unless `start` is floating.
void check_start(std::string_view caller, const Tensor& start);
/// Throws if `start` has more than `kMostUnknowns` elements. `advice` ends the message.
void check_number_of_unknowns(std::string_view caller, const Tensor& start, std::string_view advice);
/// An option in the dtype of `like`, to whose shape it must broadcast. `fallback` stands in for one that is not given.
Tensor option_like(std::string_view caller, std::string_view name, const PerElement& option, const Tensor& like,
                   double fallback);
/// The same for an absolute tolerance, which must not be negative, is 0 by default, and has no gradient.
Tensor absolute_tolerance(std::string_view caller, const PerElement& atol, const Tensor& like);

/// The elements as a vector.
Tensor flat(const Tensor& x);
/// The same in float64.
Tensor widened(const Tensor& x);
/// The elements of `x` in the shape of `like`, whose extents may be unknown.
Tensor shaped_like(const Tensor& x, const Tensor& like);
/// The largest magnitude, or 0 if there are no elements.
Tensor largest_magnitude(const Tensor& x);
Tensor all_finite(const Tensor& x);
Tensor finite_or_zero(const Tensor& x);
/// Fixed pseudo-random numbers between 0.5 and 1.5, in the shape of `like`. Terms with these weights are unlikely to
/// cancel.
Tensor generic_weights(const Tensor& like, int seed);
Tensors without_gradients(Tensors tensors);

/// The tensors from position `first` on.
Tensors tail(const Tensors& tensors, size_t first);
Tensors head(const Tensors& tensors, size_t count);
Tensors concatenated(Tensors first, const Tensors& second);

}  // namespace tapeflow::solvers
