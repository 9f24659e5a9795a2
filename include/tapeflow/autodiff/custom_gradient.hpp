// Defining a function's gradient yourself, and recomputing a function to save memory.
//
// See docs/guide/custom_gradients.md for examples.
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

// Whether `Returned` is a pair whose first member can be a result.
template <class Returned>
constexpr bool starts_with_result() {
  if constexpr (requires { sizeof(Returned::first) + sizeof(Returned::second); }) {
    return is_point<std::decay_t<decltype(Returned::first)>>();
  } else {
    return false;
  }
}

// Whether its second member is also a backward function for that result.
template <class Returned>
constexpr bool has_backward_function() {
  if constexpr (starts_with_result<Returned>()) {
    return kIsDifferentiable<ReturnedAt<decltype(Returned::second), PointOf<decltype(Returned::first)>>>;
  } else {
    return false;
  }
}

}  // namespace detail

/// Returns a function that computes what `f` does, with a gradient that you define. `f` takes tensors, or vectors of
/// them, and returns a pair: its result, and a backward function. That takes the gradient of the result, and returns
/// the gradient of each argument. Several results or gradients go in a tuple or a vector.
///
///     auto softplus = tf::custom_gradient([](const tf::Tensor& x) {
///       auto backward = [x](const tf::Tensor& upstream) { return upstream * tf::sigmoid(x); };
///       return std::pair(tf::log1p(tf::exp(x)), backward);
///     });
///
/// The backward function runs later, so it must capture by value. Asking for the gradient of a tensor or variable that
/// `f` uses but does not take as an argument throws.
template <class F>
auto custom_gradient(F f) {
  return [f = std::move(f)]<class... Args>(const Args&... args) {
    constexpr bool kArguments = detail::kArePoints<Args...>;
    static_assert(kArguments,
                  "tf::custom_gradient: each argument must be a tensor, a variable, or a vector of them. Make a "
                  "number a tensor with tf::constant, and capture anything else.");
    using Returned = detail::ReturnedFor<const F, Args...>;
    constexpr bool kReturnsPair = detail::starts_with_result<Returned>();
    constexpr bool kWrongFunction = kArguments && !kReturnsPair;
    static_assert(!kWrongFunction,
                  "tf::custom_gradient: the function must take one parameter for each argument, and return "
                  "std::pair(result, backward). The result is a tensor, or a vector or tuple of tensors.");
    constexpr bool kHasBackward = detail::has_backward_function<Returned>();
    constexpr bool kWrongBackward = kReturnsPair && !kHasBackward;
    static_assert(!kWrongBackward,
                  "tf::custom_gradient: the backward function must take a gradient for each result, and return a "
                  "tensor for each argument. Return several in a std::tuple or a tf::Tensors.");

    if constexpr (kHasBackward) {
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
    } else {
      return Tensor();
    }
  };
}

/// Returns a function that computes what `f` does, with gradient checkpointing. A tape keeps only the arguments, and
/// the backward pass runs `f` again, which saves memory.
///
/// The second run gets the same random draws and variable reads as the first, and repeats no assignment. Captured
/// tensors and variables get gradients as usual. Whatever `f` captures by reference must stay alive until the backward
/// pass, which throws if it has changed.
///
/// The second run also takes the same path through loops and branches. In a trace, that may mean keeping more values:
/// see docs/reference/transforms.md.
template <class F>
auto recompute_grad(F f) {
  return [f = std::make_shared<F>(std::move(f))]<class... Args>(const Args&... args) {
    if constexpr (detail::check_differentiable<F, Args...>()) {
      const auto point = detail::point_of_arguments(args...);
      detail::Flattened flat(*f, point);
      return flat.like_result(
          detail::call_recomputed(flat.function(), detail::owning_flat_function(f, point), flat.point()));
    } else {
      return Tensor();
    }
  };
}

}  // namespace tapeflow
#pragma GCC visibility pop
