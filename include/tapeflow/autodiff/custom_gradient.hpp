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
// `now` is valid only during this call. `again` is the same function in a form that can be kept for the backward pass.
Tensors call_recomputed(const FlatFunction& now, FlatFunction again, const Tensors& arguments);

// `f` as a function of a flat list of tensors, which it first packs in the structure of `like`. It keeps `f` alive.
template <class F, class Point>
FlatFunction owning_flat_function(std::shared_ptr<F> f, Point like) {
  return [f = std::move(f), like = std::move(like)](const Tensors& tensors) {
    Flattened flat(*f, like);
    return flat.function()(tensors);
  };
}

}  // namespace detail

/// Gives a function a gradient of your own. `f` takes tensors, or vectors of them, and returns a pair: its result, and
/// a backward function from the result's gradient to the arguments' gradients. The backward function runs later, so it
/// must capture by value. Several results or gradients go in a tuple or a vector. It is an error to ask for the
/// gradient of a tensor or variable that `f` uses but does not take as an argument.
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

/// Saves memory by keeping only a function's arguments for the backward pass, which runs the function again. The second
/// run gets the same random draws and variable reads as the first, and repeats no assignment. Captured tensors and
/// variables get gradients as usual. Whatever the function captures by reference must stay alive until the backward
/// pass, and it is an error if it has changed by then.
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
