// Derivatives of a function at a point: vector-Jacobian, Jacobian-vector and Hessian-vector products, and Jacobians.
#include "tapeflow/autodiff/derivatives.hpp"

#include <algorithm>
#include <numbers>

#include "lib/ops/support/op.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/math.hpp"

namespace tapeflow {
namespace {

constexpr TapeOptions kArgumentsOnly{.watch_accessed_variables = false};

void require_floating(std::string_view caller, std::string_view what, const Tensors& tensors) {
  if (tensors.empty()) fail("{}: the function has no {}", caller, what);
  if (std::ranges::none_of(tensors, [](const Tensor& t) { return is_differentiable(t.dtype()); })) {
    fail("{}: the {} {} is not floating, so there is no derivative; write 3.0 for 3, or use tf::cast", caller, what,
         describe(tensors[0]));
  }
}

/// Checks that each tensor has a partner of its dtype and shape. `what` and `partner` name the two lists in errors.
void require_alike(std::string_view caller, std::string_view what, const Tensors& tensors, std::string_view partner,
                   const Tensors& partners) {
  if (tensors.size() != partners.size()) {
    fail("{}: {} {}s cannot take {} {}s", caller, tensors.size(), what, partners.size(), partner);
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].dtype() != partners[i].dtype() || !tensors[i].shape().is_compatible_with(partners[i].shape())) {
      fail("{}: {} {} is {}, but its {} is {}", caller, what, i, describe(tensors[i]), partner, describe(partners[i]));
    }
  }
}

/// Watches and gives copies with new ids. The tape can then tell two arguments apart even if they are the same tensor,
/// and tell an argument from a capture of it.
Tensors watched_copies(GradientTape& tape, const Tensors& tensors) {
  Tensors copies;
  for (const Tensor& tensor : tensors) copies.push_back(identity(tensor));
  tape.watch(copies);
  return copies;
}

Tensors dense_gradients(GradientTape& tape, const Tensors& targets, const Tensors& sources, Tensors seeds) {
  const GradientOptions options{.output_gradients = std::move(seeds), .unconnected = Unconnected::zero};
  Tensors dense;
  for (const Gradient& gradient : tape.gradient(targets, sources, options)) {
    dense.push_back(gradient.dense());
  }
  return dense;
}

/// A seed of numbers between 1 and 2, no two of which are in a simple ratio. A sum with such weights has a symmetry
/// only if each of its terms has. The gradient rules for repeated eigenvalues rely on that property, which a seed of
/// ones would lack.
Tensor generic_seed(const Tensor& result, size_t position) {
  const Tensor places = cast(range(size(result, int64)), float64);
  const double offset = static_cast<double>(position) * std::numbers::sqrt2;
  const Tensor fractions = floormod(places * std::numbers::phi + offset, 1);
  return reshape(cast(1 + fractions, result.dtype()), dims_of(result));
}

}  // namespace

detail::Differentiated detail::pull_back(std::string_view caller, const FlatFunction& f, const Tensors& point,
                                         const Tensors* cotangents) {
  require_floating(caller, "argument", point);
  GradientTape tape(kArgumentsOnly);
  const Tensors arguments = watched_copies(tape, point);
  const Tensors results = f(arguments);
  require_floating(caller, "result", results);
  if (cotangents != nullptr) require_alike(caller, "result", results, "cotangent", *cotangents);
  Tensors seeds = cotangents != nullptr ? *cotangents : Tensors();
  return {.values = results, .derivatives = dense_gradients(tape, results, arguments, std::move(seeds))};
}

// A backward pass computes seeds * J, which is linear in the seeds. Differentiating that with respect to the seeds,
// with the tangents as the upstream gradient, gives J * tangents whatever the seeds were.
detail::Differentiated detail::push_forward(std::string_view caller, const FlatFunction& f, const Tensors& point,
                                            const Tensors& tangents) {
  require_floating(caller, "argument", point);
  require_alike(caller, "argument", point, "tangent", tangents);
  GradientTape forward(kArgumentsOnly);
  const Tensors arguments = watched_copies(forward, point);
  const Tensors results = f(arguments);
  require_floating(caller, "result", results);

  GradientTape backward(kArgumentsOnly);
  Tensors seeds;
  for (size_t i = 0; i < results.size(); ++i) seeds.push_back(generic_seed(results[i], i));
  backward.watch(seeds);
  const Tensors gradients = dense_gradients(forward, results, arguments, seeds);
  return {.values = results, .derivatives = dense_gradients(backward, gradients, seeds, tangents)};
}

Tensors detail::hessian_times(const FlatFunction& f, const Tensors& point, const Tensors& vectors) {
  require_alike("hvp", "argument", point, "vector", vectors);
  const auto gradient = [&](const Tensors& arguments) { return pull_back("hvp", f, arguments).derivatives; };
  return pull_back("hvp", gradient, point, &vectors).derivatives;
}

Tensor detail::jacobian_at(const std::function<Tensor(const Tensor&)>& f, const Tensor& x) {
  require_floating("jacobian", "argument", {x});
  GradientTape tape(kArgumentsOnly);
  const Tensor argument = watched_copies(tape, {x})[0];
  const Tensor result = f(argument);
  require_floating("jacobian", "result", {result});
  return tape.jacobian(result, argument, Unconnected::zero);
}

}  // namespace tapeflow
