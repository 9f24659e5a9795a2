#include "tapeflow/autodiff/check_gradients.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <ostream>

#include "lib/core/errors/fail.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/ops/state/host_state.hpp"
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
constexpr Precision kFloat64{1e-6, 1e-5, 1e-7};
constexpr Precision kFloat32{2e-3, 1e-2, 1e-3};

Tensor tensor_like(const Tensor& like, const std::vector<double>& values) {
  return convert_tensor(copy_tensor(float64, like.shape(), values.data()), like.dtype());
}

/// Unequal weights from 0.5 to 1.5, of which the first is 1. A plain sum would hide faults: a softmax's is constant.
Tensors weights_for(const Tensors& results) {
  Tensors weights;
  double turn = 0.5;
  for (const Tensor& result : results) {
    std::vector<double> values(result.size());
    for (double& value : values) value = 0.5 + std::exchange(turn, std::fmod(turn + std::numbers::phi, 1));
    weights.push_back(tensor_like(result, values));
  }
  return weights;
}

// Results are subtracted before they are summed, so that those that did not move add no rounding error.
double weighted_change(const Tensors& from, const Tensors& to, const Tensors& weights) {
  double change = 0;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!is_differentiable(weights[i].dtype())) continue;
    if (from.size() != weights.size() || to.size() != weights.size() || from[i].shape() != weights[i].shape() ||
        to[i].shape() != weights[i].shape()) {
      fail("check_gradients: the shape of result {} changes near this point; choose another", i);
    }
    const auto before = from[i].to_vector<double>();
    const auto after = to[i].to_vector<double>();
    const auto weight = weights[i].to_vector<double>();
    for (size_t j = 0; j < weight.size(); ++j) change += after[j] == before[j] ? 0 : weight[j] * (after[j] - before[j]);
  }
  return change;
}

double central_difference(const FlatFunction& f, Tensors point, size_t argument, int64_t element,
                          const Tensors& weights, double step) {
  std::vector<double> values = point[argument].to_vector<double>();
  const double centre = values[element];
  if (std::isinf(centre)) return 0;  // No step moves it, as with a masked logit.
  const auto move_by = [&](double steps) {
    values[element] = centre + steps * step * std::max(1.0, std::abs(centre));
    point[argument] = tensor_like(point[argument], values);
    return point[argument].to_vector<double>()[element];  // As rounded to the argument's dtype.
  };
  const double low = move_by(-1);
  const Tensors below = f(point);
  const double high = move_by(1);
  return weighted_change(below, f(point), weights) / (high - low);
}

std::vector<int64_t> index_of(int64_t element, const Shape& shape) {
  std::vector<int64_t> index(shape.rank());
  for (int axis = shape.rank() - 1; axis >= 0; element /= shape[axis--]) index[axis] = element % shape[axis];
  return index;
}

double error_of(const GradientMismatch& pair) {
  const double error = std::abs(pair.recorded - pair.numeric);
  return std::isnan(error) ? std::numeric_limits<double>::infinity() : error;
}

/// Compares one order, and gives the function whose gradient is the next.
FlatFunction check_order(int order, const FlatFunction& f, const Tensors& point, const Precision& precision,
                         GradientReport& report) {
  const Tensors weights = weights_for(f(point));
  const auto gradient = [f, weights](const Tensors& at) {
    return detail::pull_back("check_gradients", f, at, &weights).derivatives;
  };
  const Tensors gradients = gradient(point);
  for (int argument = 0; argument < std::ssize(point); ++argument) {
    if (!is_differentiable(point[argument].dtype())) continue;
    const auto recorded = gradients[argument].to_vector<double>();
    for (int64_t element = 0; element < std::ssize(recorded); ++element) {
      const GradientMismatch pair{order, argument, index_of(element, point[argument].shape()), recorded[element],
                                  central_difference(f, point, argument, element, weights, precision.step)};
      const double error = error_of(pair);
      ++report.checked;
      report.largest_error = std::max(report.largest_error, error);
      if (std::isinf(error) || error > precision.atol + precision.rtol * std::abs(pair.numeric)) {
        report.mismatches.push_back(pair);
      }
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

bool has_float32(const Tensors& tensors) {
  return std::any_of(tensors.begin(), tensors.end(), [](const Tensor& t) { return t.dtype() == float32; });
}

}  // namespace

GradientReport detail::check_flat_gradients(const FlatFunction& f, const Tensors& point,
                                            const CheckGradientsOptions& options) {
  require_valid(options);
  const Tensors values = values_of(point);
  refuse_while_tracing("check_gradients");
  const IsolatedScope isolated;
  FlatFunction checked = [&f, draws = random::get_state()](const Tensors& at) {
    random::set_state(draws);
    return f(at);
  };

  GradientReport report{.in_float32 = has_float32(values) || has_float32(values_of(checked(values)))};
  const Precision usual = report.in_float32 ? kFloat32 : kFloat64;
  const Precision precision{options.step.value_or(usual.step), options.rtol.value_or(usual.rtol),
                            options.atol.value_or(usual.atol)};
  for (int order = 1; order <= options.order; ++order) checked = check_order(order, checked, values, precision, report);
  std::stable_sort(report.mismatches.begin(), report.mismatches.end(),
                   [](const GradientMismatch& a, const GradientMismatch& b) { return error_of(a) > error_of(b); });
  return report;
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
    text += fmt::format("\n  order {}, argument {} at {}: the tape gives {:.7g}, differences give {:.7g}", order,
                        argument, list_to_string(index), recorded, numeric);
  }
  if (count > kMismatchesShown) text += fmt::format("\n  and {} more", count - kMismatchesShown);
  if (report.in_float32) text += "\nDifferences in float32 are coarse; check in float64 to be sure.";
  return text;
}

std::ostream& operator<<(std::ostream& out, const GradientReport& report) { return out << to_string(report); }

}  // namespace tapeflow
