// `least_squares`: checking its arguments, and putting its result together, with the derivatives that it has.
#include "tapeflow/solvers/least_squares.hpp"

#include <cmath>
#include <limits>
#include <ostream>

#include "lib/solvers/least_squares/search.hpp"
#include "lib/solvers/least_squares/uncertainty.hpp"
#include "lib/solvers/linearization.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/context.hpp"

namespace tapeflow::solvers {
namespace {

constexpr std::string_view kName = "least_squares";

// The positions of the tensors with respect to which the result can be differentiated.
enum Position : uint8_t { kLower, kUpper, kFirstCapture };

void check_arguments(const Tensor& start, const LeastSquaresOptions& options) {
  if (!executing_eagerly() || start.is_symbolic()) {
    fail("least_squares: it needs values, so call it outside any graph, trace or vmap; the residuals may use those");
  }
  check_start(kName, start);
  if (start.size() == 0) fail("least_squares: the start {} has no parameters", describe(start));
  check_number_of_unknowns(kName, start, "use tf::train::lbfgs_minimize");
  if (!all_finite(start)) fail("least_squares: the start has NaN or infinity: {}", to_string(start));

  if (!(options.tolerance >= 0 && options.tolerance < 1)) {
    fail("least_squares: tolerance must be from 0 to below 1, not {}", options.tolerance);
  }
  if (options.max_iterations < 0) {
    fail("least_squares: max_iterations must not be negative, not {}", options.max_iterations);
  }
  if ((options.loss != Loss::squared) != options.loss_scale.has_value()) {
    fail(
        "least_squares: give both a robust loss and loss_scale, the size of residual at which outliers begin, or "
        "neither");
  }
  if (options.loss_scale && !(*options.loss_scale > 0 && std::isfinite(*options.loss_scale))) {
    fail("least_squares: loss_scale must be positive and finite, not {}", *options.loss_scale);
  }
}

Bounds checked_bounds(const Tensor& start, const LeastSquaresOptions& options) {
  const auto as_vector = [&](std::string_view name, const Bound& bound, double fallback) {
    return widened(broadcast_to(option_like(kName, name, bound.entries(1)[0], start, fallback), start.shape()));
  };
  Bounds bounds{.lower = as_vector("lower", options.lower, -kInfinity),
                .upper = as_vector("upper", options.upper, kInfinity)};

  const Values<double> lower = bounds.lower.values<double>();
  const Values<double> upper = bounds.upper.values<double>();
  const Values<double> x = widened(start).values<double>();
  for (size_t i = 0; i < x.size(); ++i) {
    if (!(lower[i] <= upper[i])) {
      fail("least_squares: parameter {} has the lower bound {} and the upper bound {}", i, lower[i], upper[i]);
    }
    if (x[i] < lower[i] || x[i] > upper[i]) {
      fail("least_squares: parameter {} starts at {}, outside its bounds {} and {}", i, x[i], lower[i], upper[i]);
    }
  }
  return bounds;
}

/// Returns nothing for a function that reads its argument's values, or that cannot be traced for another reason.
std::optional<Closure> try_to_trace(const VectorFunction& residuals, const Tensor& start) {
  try {
    return closure_convert(kName, [&](const Tensors& arguments) { return residuals(arguments[0]); }, {start});
  } catch (const Error&) {
    return std::nullopt;  // If the function itself is faulty, the eager call throws too.
  }
}

GradientRule refusal(std::string message) {
  return [message = std::move(message)](const GradientRequest&) -> Tensors { fail("least_squares: {}", message); };
}

/// At a minimum, the gradient of the sum is zero for each free parameter, and each other parameter equals a bound.
GradientRule rule_for_minimum(OpenFunction residuals, const LeastSquaresOptions& options, const SearchResult& found,
                              const Bounds& bounds) {
  // A rule may hold no tensors.
  const std::vector<bool> is_free = found.is_free.to_vector<bool>();
  const std::vector<bool> is_at_lower = (found.point.x == bounds.lower).to_vector<bool>();
  const double unit = found.point.norm > 0 ? found.point.norm : 1;

  return implicit_rule([=, residuals = std::move(residuals), loss = options.loss,
                        scale = options.loss_scale.value_or(1)](const Tensors& arguments, const Tensors& inputs) {
    const Tensor& x = arguments[0];
    const auto sum = [&](const Tensor& at) {
      return square(under_loss(widened(residuals({at}, tail(inputs, kFirstCapture))), loss, scale) / unit);
    };
    const Tensor bound = where(constant(is_at_lower), inputs[kLower], inputs[kUpper]);
    return where(constant(is_free), widened(grad(sum)(x)), widened(x) - bound);
  });
}

}  // namespace

std::string to_string(LeastSquaresStop stop) {
  switch (stop) {
    case LeastSquaresStop::converged:
      return "converged";
    case LeastSquaresStop::no_progress:
      return "no_progress";
    case LeastSquaresStop::plateau:
      return "plateau";
    case LeastSquaresStop::max_iterations:
      break;
  }
  return "max_iterations";
}

std::ostream& operator<<(std::ostream& out, LeastSquaresStop stop) { return out << to_string(stop); }

LeastSquaresResult least_squares(const std::function<Tensor(const Tensor&)>& residuals, const Tensor& start,
                                 const LeastSquaresOptions& options) {
  if (!residuals) fail("least_squares: the residuals are an empty function");
  check_arguments(start, options);
  const Bounds bounds = checked_bounds(start, options);
  const DType dtype = start.dtype();
  const double loss_scale = options.loss_scale.value_or(1);

  const std::optional<Closure> closure = try_to_trace(residuals, start);
  const auto as_given = [&](const Tensor& x) {
    return closure ? closure->function({x}, closure->captures) : residuals(x);
  };
  const auto from_vector = [&](const Tensor& x) { return reshape(cast(x, dtype), start.shape()); };
  const auto plain = [&](const Tensor& x) { return widened(as_given(from_vector(x))); };

  std::optional<ScopeGuard> unrecorded(stop_recording());
  const Tensor first = as_given(start);
  if (!is_floating(first.dtype()) || first.size() == 0) {
    fail("least_squares: the residuals are {}, but must be one or more floating numbers", describe(first));
  }
  const DType precision = dtype == float32 ? float32 : first.dtype();
  const auto robust = [&](const Tensor& x) { return under_loss(plain(x), options.loss, loss_scale); };
  Problem problem(robust, closure.has_value(), dtype, precision, bounds);
  const SearchResult found = search(problem, widened(start), options);

  const bool is_plain = options.loss == Loss::squared;
  const FitPoint last = is_plain ? found.point : FitPoint{.x = found.point.x, .residuals = plain(found.point.x)};
  const LinearModel model =
      is_plain ? found.model
               : LinearModel(last, Problem(plain, /*can_trace=*/false, dtype, precision, bounds).jacobian(last.x),
                             problem.jacobian_error());
  const Uncertainty uncertainty = estimate_uncertainty(last.residuals, model, bounds.lower == bounds.upper,
                                                       options.loss, loss_scale, found.hidden_noise);
  const bool is_determined = model.gauss_newton(found.is_free).rank == count_true(found.is_free);
  unrecorded.reset();

  // Without a trace the captures are unknown, but the residuals depend on them all.
  const Tensor x = from_vector(last.x);
  const Tensors inputs =
      concatenated({bounds.lower, bounds.upper}, closure ? closure->captures : Tensors{residuals(x)});
  const bool converged = found.verdict.stop == LeastSquaresStop::converged;
  const GradientRule rule = [&] {
    if (!closure) return refusal("the result has no derivative, because the residuals cannot be traced");
    if (!converged) return refusal("the result has no derivative, because it is no minimum: " + found.verdict.reason);
    if (!is_determined) return refusal("the result has no derivative, because the data do not determine it");
    return rule_for_minimum(closure->function, options, found, bounds);
  }();
  const Tensor fitted = attach_gradient(x, inputs, rule);
  const GradientRule none = refusal("the covariance and the standard errors have no derivative; use tf::stop_gradient");

  return {.x = fitted,
          .residuals = as_given(fitted),
          .residual_sum = found.point.norm * found.point.norm,
          .covariance = attach_gradient(cast(uncertainty.covariance, dtype), inputs, none),
          .standard_errors = attach_gradient(from_vector(uncertainty.standard_errors), inputs, none),
          .degrees_of_freedom = uncertainty.degrees_of_freedom,
          .converged = converged,
          .stop = found.verdict.stop,
          .reason = found.verdict.reason,
          .iterations = found.iterations,
          .evaluations = problem.evaluations()};
}

}  // namespace tapeflow::solvers
