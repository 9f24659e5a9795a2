// Changing how a function is differentiated: by a rule of one's own, or by running it again.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "tapeflow/autodiff/derivatives.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {
namespace detail {

struct CustomForward {
  Tensors results;
  FlatFunction backward;
};

Tensors call_with_custom_gradient(const std::function<CustomForward(const Tensors&)>& forward,
                                  const Tensors& arguments);
// `again` does what `now` does, and may be kept.
Tensors call_recomputed(const FlatFunction& now, FlatFunction again, const Tensors& arguments);

template <class F, class Point>
FlatFunction owning_flat_function(std::shared_ptr<F> f, Point like) {
  return [f = std::move(f), like = std::move(like)](const Tensors& tensors) {
    Flattened flat(*f, like);
    return flat.function()(tensors);
  };
}

}  // namespace detail

/// Gives a function a gradient of one's own. `f` takes tensors, or vectors of them, and returns a pair: its result,
/// and a function from the result's gradient to the arguments'. That one runs later, so it must capture by value.
/// Several results or gradients go in a tuple or a vector. Asking for the gradient of something that `f` uses without
/// its being an argument is an error.
template <class F>
auto custom_gradient(F f) {
  return [f = std::move(f)](const auto&... args) {
    const auto point = detail::point_of_arguments(args...);
    std::optional<decltype(detail::as_point(detail::call_at(f, point).first))> result;
    const auto forward = [&](const Tensors& tensors) -> detail::CustomForward {
      auto returned = detail::call_at(f, detail::pack_like(point, tensors.data()));
      const auto& value = result.emplace(detail::as_point(returned.first));
      auto backward = std::make_shared<decltype(returned.second)>(std::move(returned.second));
      return {detail::flatten(value), detail::owning_flat_function(std::move(backward), value)};
    };
    const Tensors results = detail::call_with_custom_gradient(forward, detail::flatten(point));
    return detail::pack_like(result.value(), results.data());
  };
}

/// Makes a function keep only its arguments for the backward pass, which runs it again. Random draws and variable
/// reads then repeat, assignments do not, and what it captures gets gradients as usual. Whatever it captures by
/// reference must stay alive until then, and it is an error if that has changed.
template <class F>
auto recompute_grad(F f) {
  return [f = std::make_shared<F>(std::move(f))](const auto&... args) {
    const auto point = detail::point_of_arguments(args...);
    detail::Flattened flat(*f, point);
    return flat.like_result(
        detail::call_recomputed(flat.function(), detail::owning_flat_function(f, point), flat.point()));
  };
}

}  // namespace tapeflow
#pragma GCC visibility pop
