// Comparing the gradients that a tape gives with central finite differences.
#include "tapeflow/autodiff/check_gradients.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <ostream>

#include "lib/core/errors/fail.hpp"
#include "lib/core/scope_exit.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/ops/state/host_state.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/random_state.hpp"

namespace tapeflow {
namespace {

using detail::FlatFunction;

constexpr int kHighestOrder = 4;
constexpr size_t kMismatchesShown = 10;

struct Precision {
  double step;
  double rtol;
  double atol;
};
constexpr Precision kFloat64{.step = 1e-6, .rtol = 1e-5, .atol = 1e-7};
constexpr Precision kFloat32{.step = 2e-3, .rtol = 1e-2, .atol = 1e-3};

Tensor tensor_like(const Tensor& like, const std::vector<double>& values) {
  return convert_tensor(copy_tensor(float64, like.shape(), values.data()), like.dtype());
}

/// A weight from 0.5 to 1.5 for each element of the results, starting with 1. A plain sum of the results would hide
/// faults: the sum of a softmax, for one, is constant.
Tensors weights_for(const Tensors& results) {
  Tensors weights;
  double fraction = 0.5;  // Steps of the golden ratio spread it evenly over [0, 1).
  for (const Tensor& result : results) {
    std::vector<double> values(result.size());
    for (double& value : values) {
      value = 0.5 + fraction;
      fraction = std::fmod(fraction + std::numbers::phi, 1);
    }
    weights.push_back(tensor_like(result, values));
  }
  return weights;
}

/// The change in the weighted sum of the results. They are subtracted before they are summed, so that the elements that
/// did not change add no rounding error.
double weighted_change(const Tensors& from, const Tensors& to, const Tensors& weights) {
  double change = 0;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!is_differentiable(weights[i].dtype())) continue;
    const auto has_same_shape = [&](const Tensors& results) {
      return results.size() == weights.size() && results[i].shape() == weights[i].shape();
    };
    if (!has_same_shape(from) || !has_same_shape(to)) {
      fail("check_gradients: the shape of result {} changes near this point; choose another", i);
    }
    const auto before = from[i].to_vector<double>();
    const auto after = to[i].to_vector<double>();
    const auto weight = weights[i].to_vector<double>();
    for (size_t j = 0; j < weight.size(); ++j) {
      // An infinity that stayed the same would give NaN if it were subtracted.
      if (after[j] != before[j]) change += weight[j] * (after[j] - before[j]);
    }
  }
  return change;
}

double central_difference(const FlatFunction& f, Tensors point, size_t argument, int64_t element,
                          const Tensors& weights, double step) {
  std::vector<double> values = point[argument].to_vector<double>();
  const double centre = values[element];
  if (std::isinf(centre)) return 0;  // No finite step moves it. A masked logit is such an element.

  // Gives the new value of the element, as rounded to the dtype of the argument.
  const auto move_by = [&](double steps) {
    values[element] = centre + steps * step * std::max(1.0, std::abs(centre));
    point[argument] = tensor_like(point[argument], values);
    return point[argument].to_vector<double>()[element];
  };
  const double low = move_by(-1);
  const Tensors below = f(point);
  const double high = move_by(1);
  return weighted_change(below, f(point), weights) / (high - low);
}

std::vector<int64_t> index_of(int64_t element, const Shape& shape) {
  std::vector<int64_t> index(shape.rank());
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    index[axis] = element % shape[axis];
    element /= shape[axis];
  }
  return index;
}

double error_of(const GradientMismatch& pair) {
  const double error = std::abs(pair.recorded - pair.numeric);
  return std::isnan(error) ? std::numeric_limits<double>::infinity() : error;
}

void add_to_report(const GradientMismatch& pair, const Precision& precision, GradientReport& report) {
  const double error = error_of(pair);
  ++report.checked;
  report.largest_error = std::max(report.largest_error, error);
  const double tolerance = precision.atol + precision.rtol * std::abs(pair.numeric);
  if (std::isinf(error) || error > tolerance) report.mismatches.push_back(pair);
}

/// Returns the gradient, at a point, of the weighted sum of the results of `f`.
using WeightedGradient = std::function<Tensors(const FlatFunction& f, const Tensors& at, const Tensors& weights)>;

/// Checks the gradient of `f`, and returns the function that computes that gradient, for checking the next order.
FlatFunction check_order(int order, const FlatFunction& f, const WeightedGradient& differentiate, const Tensors& point,
                         const Precision& precision, GradientReport& report) {
  const Tensors weights = weights_for(f(point));
  const auto gradient = [f, differentiate, weights](const Tensors& at) { return differentiate(f, at, weights); };
  const Tensors gradients = gradient(point);
  for (int argument = 0; argument < std::ssize(point); ++argument) {
    if (!is_differentiable(point[argument].dtype())) continue;
    const auto recorded = gradients[argument].to_vector<double>();
    for (int64_t element = 0; element < std::ssize(recorded); ++element) {
      const GradientMismatch pair{.order = order,
                                  .argument = argument,
                                  .index = index_of(element, point[argument].shape()),
                                  .recorded = recorded[element],
                                  .numeric = central_difference(f, point, argument, element, weights, precision.step)};
      add_to_report(pair, precision, report);
    }
  }
  return gradient;
}

void require_valid(const CheckGradientsOptions& options) {
  if (options.order < 1 || options.order > kHighestOrder) {
    fail("check_gradients: the order is {}, but must be from 1 to {}", options.order, kHighestOrder);
  }
  const double step = options.step.value_or(1);
  if (!std::isfinite(step) || step <= 0) fail("check_gradients: the step is {}, but must be above 0", step);
  for (const double tolerance : {options.rtol.value_or(0), options.atol.value_or(0)}) {
    if (!std::isfinite(tolerance) || tolerance < 0) {
      fail("check_gradients: a tolerance is {}, but must be finite and at least 0", tolerance);
    }
  }
}

Tensors values_of(const Tensors& tensors) {
  Tensors values;
  for (const Tensor& tensor : tensors) {
    const Tensor* known = known_value(tensor);
    if (known == nullptr) {
      fail("check_gradients: it compares values, and the symbolic {} has none; call it outside the traced function",
           describe(tensor));
    }
    values.push_back(*known);
  }
  return values;
}

/// Whether the tensor calls for kFloat32 instead of kFloat64.
bool is_float32(const Tensor& tensor) {
  switch (tensor.dtype()) {
    case float32:
      return true;
    case float64:
    case int32:
    case int64:
    case uint8:
    case boolean:
      return false;
  }
  detail::refuse_dtype("check_gradients", tensor.dtype());
}

bool has_float32(const Tensors& tensors) { return std::ranges::any_of(tensors, is_float32); }

bool is_among(const Variable& variable, const Tensors& tensors) {
  return std::ranges::any_of(tensors, [&](const Tensor& tensor) {
    return tensor.shape() == variable.shape() && tensor.to_vector<double>() == variable.value().to_vector<double>();
  });
}

/// Whether `f` reads a variable whose value is in the point, while no gradient leads to its arguments. That happens
/// when a model's weights are passed as the point: `f` gets copies of them, and the model goes on reading the
/// variables.
bool reads_variables_instead_of_arguments(const FlatFunction& f, const Tensors& point) {
  GradientTape tape;
  Tensors copies;  // New ids tell an argument from a capture of the same tensor.
  Sources arguments;
  for (const Tensor& argument : point) {
    copies.push_back(identity(argument));
    if (is_differentiable(argument.dtype())) arguments.push_back(copies.back());
  }
  tape.watch(arguments);
  Tensors results = f(copies);
  std::erase_if(results, [](const Tensor& result) { return !is_differentiable(result.dtype()); });
  const auto is_in_point = [&](const Variable& variable) { return is_among(variable, point); };
  if (std::ranges::none_of(tape.watched_variables(), is_in_point)) return false;
  return std::ranges::none_of(tape.gradient(results, arguments), &Gradient::connected);
}

/// Makes every call of `f` start from the present state of the random numbers, and so make the same draws.
FlatFunction with_repeated_draws(FlatFunction f) {
  return [f = std::move(f), draws = random::get_state()](const Tensors& at) {
    random::set_state(draws);
    return f(at);
  };
}

GradientReport check_all_orders(FlatFunction f, const WeightedGradient& differentiate, const Tensors& point,
                                const CheckGradientsOptions& options) {
  GradientReport report{.in_float32 = has_float32(point) || has_float32(values_of(f(point)))};
  const Precision usual = report.in_float32 ? kFloat32 : kFloat64;
  const Precision precision{.step = options.step.value_or(usual.step),
                            .rtol = options.rtol.value_or(usual.rtol),
                            .atol = options.atol.value_or(usual.atol)};
  for (int order = 1; order <= options.order; ++order) {
    f = check_order(order, f, differentiate, point, precision, report);
  }
  std::stable_sort(report.mismatches.begin(), report.mismatches.end(),
                   [](const GradientMismatch& a, const GradientMismatch& b) { return error_of(a) > error_of(b); });
  return report;
}

}  // namespace

GradientReport detail::check_flat_gradients(const FlatFunction& f, const Tensors& point,
                                            const CheckGradientsOptions& options) {
  require_valid(options);
  const Tensors values = values_of(point);
  refuse_while_tracing("check_gradients");
  const IsolatedScope isolated;

  const FlatFunction repeatable = with_repeated_draws(f);
  const auto differentiate = [](const FlatFunction& function, const Tensors& at, const Tensors& weights) {
    return pull_back("check_gradients", function, at, &weights).derivatives;
  };
  GradientReport report = check_all_orders(repeatable, differentiate, values, options);
  if (report.ok() && report.largest_error == 0 && reads_variables_instead_of_arguments(repeatable, values)) {
    fail(
        "check_gradients: the function reads variables but does not depend on its arguments, so there is nothing to "
        "check; compute with the arguments, or use check_variable_gradients");
  }
  return report;
}

GradientReport check_variable_gradients(const std::function<Tensor()>& loss, const Variables& variables,
                                        const CheckGradientsOptions& options) {
  require_valid(options);
  if (variables.empty()) fail("check_variable_gradients: the list of variables is empty");
  refuse_while_tracing("check_variable_gradients");
  const IsolatedScope isolated;

  const Tensors original = values_of(Tensors(variables.begin(), variables.end()));
  const auto assign = [&](const Tensors& values) {
    for (size_t i = 0; i < variables.size(); ++i) variables[i].assign(values[i]);
  };
  const ScopeExit restore([&] { assign(original); });

  const auto loss_at = [&](const Tensors& values) {
    assign(values);
    return Tensors{loss()};
  };
  const auto differentiate = [&](const FlatFunction& function, const Tensors& at, const Tensors& weights) {
    GradientTape tape;
    tape.watch(variables);
    const GradientOptions seeded = {.output_gradients = weights, .unconnected = Unconnected::zero};
    Tensors gradients;
    for (const Gradient& gradient : tape.gradient(function(at), variables, seeded)) {
      gradients.push_back(gradient.dense());
    }
    return gradients;
  };
  return check_all_orders(with_repeated_draws(loss_at), differentiate, original, options);
}

std::string to_string(const GradientReport& report) {
  if (report.ok()) {
    return fmt::format("all {} derivatives match finite differences, to within {:.2g}", report.checked,
                       report.largest_error);
  }
  const size_t count = report.mismatches.size();
  std::string text = fmt::format("{} of {} derivatives differ from finite differences:", count, report.checked);
  for (size_t i = 0; i < std::min(count, kMismatchesShown); ++i) {
    const auto& [order, argument, index, recorded, numeric] = report.mismatches[i];
    const std::string place = index.empty() ? "" : " at " + list_to_string(index);
    text += fmt::format("\n  order {}, argument {}{}: the tape gives {:.7g}, differences give {:.7g}", order, argument,
                        place, recorded, numeric);
  }
  if (count > kMismatchesShown) text += fmt::format("\n  and {} more", count - kMismatchesShown);
  if (report.in_float32) text += "\nDifferences in float32 are coarse; check in float64 to be sure.";
  return text;
}

std::ostream& operator<<(std::ostream& out, const GradientReport& report) { return out << to_string(report); }

}  // namespace tapeflow
