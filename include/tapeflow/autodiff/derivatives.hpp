// Derivatives of functions. A derivative is taken with respect to the arguments alone, even if the function also
// captures one of those tensors, and is zero for an argument on which no result depends. These functions can be applied
// to each other's results, and work under tapes and in traced functions.
#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>

#include "tapeflow/detail/nest.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {
namespace detail {

using FlatFunction = std::function<Tensors(const Tensors&)>;

struct Differentiated {
  Tensors values;
  Tensors derivatives;
};

// Vector-Jacobian products. Without `cotangents` it gives the gradient of the sum of the results. `caller` is the name
// for errors.
Differentiated pull_back(std::string_view caller, const FlatFunction& f, const Tensors& point,
                         const Tensors* cotangents = nullptr);
// Jacobian-vector products.
Differentiated push_forward(std::string_view caller, const FlatFunction& f, const Tensors& point,
                            const Tensors& tangents);
Tensors hessian_times(const FlatFunction& f, const Tensors& point, const Tensors& vectors);
Tensor jacobian_at(const std::function<Tensor(const Tensor&)>& f, const Tensor& x);

// A point is a tensor, a vector of tensors or a tuple of points. Variables stand for their values.
template <class T>
auto as_point(const T& value) {
  if constexpr (std::convertible_to<T, Tensor>) {
    return Tensor(value);
  } else if constexpr (TupleLike<T>) {
    return std::apply([](const auto&... items) { return std::make_tuple(as_point(items)...); }, value);
  } else {
    static_assert(Container<T>,
                  "The arguments must be tensors, variables or vectors of them. Make a number a tensor with "
                  "tf::constant, and capture anything else.");
    return Tensors(value.begin(), value.end());
  }
}

template <class First, class... Rest>
auto point_of_arguments(const First& first, const Rest&... rest) {
  if constexpr (sizeof...(Rest) == 0) {
    return as_point(first);
  } else {
    return as_point(std::tie(first, rest...));
  }
}

template <class F, class Point>
auto call_at(F& f, Point point) {
  if constexpr (TupleLike<Point>) {
    return std::apply(f, point);
  } else {
    return f(point);
  }
}

// Adapts a function and its arguments to the functions above, which take and give flat lists of tensors.
template <class F, class Point>
class Flattened {
  using Returned = decltype(call_at(std::declval<F&>(), std::declval<Point>()));
  using Result = std::conditional_t<std::convertible_to<Returned, Tensor>, Tensor, Returned>;

 public:
  Flattened(F& f, Point point) : f_(f), point_(std::move(point)) {}

  Tensors point() const { return flatten(point_); }
  FlatFunction function() {
    return [this](const Tensors& tensors) {
      result_.emplace(call_at(f_, like_point(tensors)));
      return flatten(*result_);
    };
  }

  // These give a flat list the structure of the point, or that of the result once the function has run.
  Point like_point(const Tensors& tensors) const { return pack_like(point_, tensors.data()); }
  Result like_result(const Tensors& tensors) const { return pack_like(result_.value(), tensors.data()); }

 private:
  F& f_;
  Point point_;
  std::optional<Result> result_;
};

template <class F, class... Args>
auto value_and_gradient(std::string_view caller, F& f, const Args&... args) {
  Flattened flat(f, point_of_arguments(args...));
  const Differentiated found = pull_back(caller, flat.function(), flat.point());
  return std::pair(flat.like_result(found.values), flat.like_point(found.derivatives));
}

}  // namespace detail

/// Makes a function that computes the gradient of `f`, or of the sum of its results. That function takes the arguments
/// of `f`, each of which is a tensor, a variable or a vector of them. For a single argument it gives a Tensor or
/// Tensors, and for several arguments a tuple of those.
template <class F>
auto grad(F f) {
  return [f = std::move(f)](const auto&... args) { return detail::value_and_gradient("grad", f, args...).second; };
}

/// Like `grad`, but the function gives a pair: the result of `f`, and the gradient.
template <class F>
auto value_and_grad(F f) {
  return [f = std::move(f)](const auto&... args) { return detail::value_and_gradient("value_and_grad", f, args...); };
}

/// Gives a pair: `f(x)`, and the product of `cotangent` with the Jacobian of `f`. `cotangent` is shaped like the
/// result. Here and below `x` is a tensor, a vector of tensors, or a tuple with one of those for each argument of `f`.
template <class F, class X = Tensors, class V = Tensors>
auto vjp(F f, const X& x, const V& cotangent) {
  detail::Flattened flat(f, detail::as_point(x));
  const Tensors cotangents = detail::flatten(detail::as_point(cotangent));
  const detail::Differentiated found = detail::pull_back("vjp", flat.function(), flat.point(), &cotangents);
  return std::pair(flat.like_result(found.values), flat.like_point(found.derivatives));
}

/// Gives a pair: `f(x)`, and the product of the Jacobian of `f` with `tangent`. `tangent` is shaped like `x`.
/// It costs two backward passes.
template <class F, class X = Tensors, class V = Tensors>
auto jvp(F f, const X& x, const V& tangent) {
  detail::Flattened flat(f, detail::as_point(x));
  const Tensors tangents = detail::flatten(detail::as_point(tangent));
  const detail::Differentiated found = detail::push_forward("jvp", flat.function(), flat.point(), tangents);
  return std::pair(flat.like_result(found.values), flat.like_result(found.derivatives));
}

/// The Hessian of `f` at `x` times `vector`, computed without forming the Hessian.
/// `vector` and the result are shaped like `x`.
template <class F, class X = Tensors, class V = Tensors>
auto hvp(F f, const X& x, const V& vector) {
  detail::Flattened flat(f, detail::as_point(x));
  const Tensors vectors = detail::flatten(detail::as_point(vector));
  return flat.like_point(detail::hessian_times(flat.function(), flat.point(), vectors));
}

/// Makes a function that computes the Jacobian of `f`, where `f` takes one tensor and gives one. The Jacobian has the
/// shape of the result followed by that of the argument. It is computed as `GradientTape::jacobian` computes it.
template <class F>
auto jacobian(F f) {
  return [f = std::move(f)](const Tensor& x) { return detail::jacobian_at(std::cref(f), x); };
}

/// Makes a function that computes the Hessian of `f`, or of the sum of its results. The Hessian's shape is that of the
/// argument, followed by the same again.
template <class F>
auto hessian(F f) {
  return jacobian(grad(std::move(f)));
}

}  // namespace tapeflow
#pragma GCC visibility pop
