// `least_squares` for a list of tensors, which are joined into one vector of parameters.
#include <limits>

#include "lib/solvers/support.hpp"
#include "tapeflow/solvers/least_squares.hpp"

namespace tapeflow::solvers {
namespace {

Tensor joined_parameters(const Tensors& parts) {
  Tensors vectors;
  for (const Tensor& part : parts) vectors.push_back(flat(part));
  return concat(vectors, 0);
}

Tensors split_parameters(const Tensor& vector, const Tensors& like) {
  std::vector<int64_t> sizes;
  for (const Tensor& part : like) sizes.push_back(part.size());
  Tensors parts = split(vector, sizes);
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = reshape(parts[i], like[i].shape());
  return parts;
}

Tensor joined_bound(std::string_view name, const Bound& bound, const Tensors& start, double fallback) {
  const std::vector<PerElement> entries = bound.entries(start.size());
  Tensors parts;
  for (size_t i = 0; i < start.size(); ++i) {
    const std::string entry = fmt::format("{} for tensor {}", name, i);
    parts.push_back(broadcast_to(option_like("least_squares", entry, entries[i], start[i], fallback), shape(start[i])));
  }
  return joined_parameters(parts);
}

void check_list(const Tensors& start) {
  if (start.empty()) fail("least_squares: the start is an empty list");
  for (const Tensor& part : start) {
    check_start("least_squares", part);
    if (part.dtype() != start[0].dtype()) {
      fail("least_squares: the start has {} and {}, but needs one dtype", describe(start[0]), describe(part));
    }
  }
}

LeastSquaresResultOf<Tensors> fit_list(const std::function<Tensor(const Tensors&)>& residuals, const Tensors& start,
                                       const LeastSquaresOptions& options) {
  if (!residuals) fail("least_squares: the residuals are an empty function");
  check_list(start);
  const double infinity = std::numeric_limits<double>::infinity();
  LeastSquaresOptions for_vector = options;
  for_vector.lower = joined_bound("lower", options.lower, start, -infinity);
  for_vector.upper = joined_bound("upper", options.upper, start, infinity);

  const auto of_vector = [&](const Tensor& x) { return residuals(split_parameters(x, start)); };
  const LeastSquaresResult fit = least_squares(of_vector, joined_parameters(start), for_vector);
  return {.x = split_parameters(fit.x, start),
          .residuals = fit.residuals,
          .residual_sum = fit.residual_sum,
          .covariance = fit.covariance,
          .standard_errors = split_parameters(fit.standard_errors, start),
          .degrees_of_freedom = fit.degrees_of_freedom,
          .converged = fit.converged,
          .stop = fit.stop,
          .reason = fit.reason,
          .iterations = fit.iterations,
          .evaluations = fit.evaluations};
}

}  // namespace

Bound::Bound(std::initializer_list<PerElement> list) : list_(list) {}

Bound::Bound(const Tensors& list) : list_(std::in_place, list.begin(), list.end()) {}

std::vector<PerElement> Bound::entries(size_t count) const {
  if (list_ && list_->size() != count) {
    fail(
        "least_squares: a bound is a list of {}, but the start is a list of {}; for a bound on each element, give a "
        "tensor",
        list_->size(), count);
  }
  return list_.value_or(std::vector<PerElement>(count, for_all_));
}

}  // namespace tapeflow::solvers

namespace tapeflow {

solvers::LeastSquaresResultOf<Tensors> detail::least_squares_of_list(
    const std::function<Tensor(const Tensors&)>& residuals, const Tensors& start,
    const solvers::LeastSquaresOptions& options) {
  return solvers::fit_list(residuals, start, options);
}

}  // namespace tapeflow
