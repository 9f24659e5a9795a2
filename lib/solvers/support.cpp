#include "lib/solvers/support.hpp"

#include <algorithm>
#include <limits>
#include <numbers>
#include <utility>

#include "tapeflow/ensure.hpp"

namespace tapeflow::solvers {
namespace {

thread_local DerivativeTolerance* innermost_tolerance = nullptr;

bool can_broadcast(const Shape& narrow, const Shape& wide) {
  if (narrow.rank() > wide.rank()) return false;
  for (int axis = -narrow.rank(); axis < 0; ++axis) {
    if (narrow.dim(axis) != 1 && !Shape{narrow.dim(axis)}.is_compatible_with({wide.dim(axis)})) return false;
  }
  return true;
}

}  // namespace

DerivativeTolerance::DerivativeTolerance() : outer_(std::exchange(innermost_tolerance, this)) {}

DerivativeTolerance::~DerivativeTolerance() { innermost_tolerance = outer_; }

void DerivativeTolerance::report(double tolerance) {
  if (innermost_tolerance != nullptr) {
    innermost_tolerance->loosest_ = std::max(innermost_tolerance->loosest_, tolerance);
  }
}

double epsilon_of(DType dtype) {
  return dtype == float32 ? std::numeric_limits<float>::epsilon() : std::numeric_limits<double>::epsilon();
}

double smallest_normal_of(DType dtype) {
  return dtype == float32 ? std::numeric_limits<float>::min() : std::numeric_limits<double>::min();
}

void check_start(std::string_view caller, const Tensor& start) {
  if (start.dtype() != float32 && start.dtype() != float64) {
    fail("{}: the start {} is not floating; write 1.0 for 1, or use tf::cast", caller, describe(start));
  }
}

void check_number_of_unknowns(std::string_view caller, const Tensor& start, std::string_view advice) {
  if (start.shape().is_fully_defined() && start.size() > kMostUnknowns) {
    fail("{}: the start has {} elements, and the limit for a dense Jacobian is {}; {}", caller, start.size(),
         kMostUnknowns, advice);
  }
}

Tensor option_like(std::string_view caller, std::string_view name, const PerElement& option, const Tensor& like,
                   double fallback) {
  const Tensor& given = option.tensor();
  if (!given.defined()) return constant(fallback, like.dtype());
  if (given.dtype() == boolean || !can_broadcast(given.shape(), like.shape())) {
    fail("{}: {} is {}, but must be numbers that broadcast to the start's shape {}", caller, name, describe(given),
         like.shape());
  }
  return cast(given, like.dtype());
}

Tensor absolute_tolerance(std::string_view caller, const PerElement& atol, const Tensor& like) {
  Tensor values = stop_gradient(option_like(caller, "atol", atol, like, 0));
  if (!atol.tensor().defined()) return values;
  return ensure(values, values >= 0, fmt::format("{}: atol must not be negative or NaN", caller));
}

Tensor flat(const Tensor& x) { return reshape(x, {x.shape().is_fully_defined() ? x.size() : -1}); }

Tensor widened(const Tensor& x) { return cast(flat(x), float64); }

Tensor shaped_like(const Tensor& x, const Tensor& like) {
  if (like.shape().is_fully_defined()) return reshape(x, like.shape());
  return reshape(x, shape(like));
}

Tensor largest_magnitude(const Tensor& x) { return maximum(reduce_max(abs(x)), 0); }

Tensor all_finite(const Tensor& x) { return reduce_all(is_finite(x)); }

Tensor finite_or_zero(const Tensor& x) { return where(is_finite(x), x, 0); }

Tensor generic_weights(const Tensor& like, int seed) {
  const Tensor places = cast(range(size(like, int64)), float64);
  // The later digits of a sine serve as a hash.
  const Tensor fractions = floormod(1e5 * sin(places + 1 + seed * std::numbers::sqrt2), 1);
  return shaped_like(cast(0.5 + fractions, like.dtype()), like);
}

Tensors without_gradients(Tensors tensors) {
  for (Tensor& tensor : tensors) tensor = stop_gradient(tensor);
  return tensors;
}

Tensors tail(const Tensors& tensors, size_t first) {
  return {tensors.begin() + static_cast<std::ptrdiff_t>(first), tensors.end()};
}

Tensors head(const Tensors& tensors, size_t count) { return {tensors.data(), tensors.data() + count}; }

Tensors concatenated(Tensors first, const Tensors& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace tapeflow::solvers
