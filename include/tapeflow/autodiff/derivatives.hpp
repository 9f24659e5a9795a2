// Derivatives of functions: gradients, Jacobians, Hessians, and their products with vectors.
//
// A derivative is taken with respect to the arguments alone, even if the function also captures one of those tensors.
// It is zero for an argument on which no result depends. These functions can be applied to each other's results, and
// work under tapes and in traced functions. See docs/guide/gradients.md for examples.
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

// A point is a tensor, a vector of tensors, or a pair, tuple or array of points. Variables stand for their values.
template <class T>
constexpr bool is_point() {
  if constexpr (std::convertible_to<T, Tensor>) {
    return true;
  } else if constexpr (TupleLike<T>) {
    return []<size_t... kItems>(std::index_sequence<kItems...>) {
      return (is_point<std::decay_t<std::tuple_element_t<kItems, T>>>() && ...);
    }(std::make_index_sequence<std::tuple_size_v<T>>());
  } else if constexpr (Container<const T>) {
    return std::convertible_to<decltype(*std::declval<const T&>().begin()), Tensor>;
  } else {
    return false;
  }
}

template <class T>
auto as_point(const T& value) {
  if constexpr (std::convertible_to<T, Tensor>) {
    return Tensor(value);
  } else if constexpr (!TupleLike<T>) {
    return Tensors(value.begin(), value.end());
  } else if constexpr (leaves_of<T>() == kTensorLeaves) {
    return value;
  } else {
    return std::apply([](const auto&... items) { return std::make_tuple(as_point(items)...); }, value);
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

// The point that `point_of_arguments` makes. If the arguments are not points, a Tensor stands in for each.
template <class... Args>
auto point_or_stand_in() {
  if constexpr (sizeof...(Args) == 0) {
    return Tensor();
  } else {
    return point_of_arguments(stand_in<std::conditional_t<is_point<Args>(), Args, Tensor>>()...);
  }
}
template <class... Args>
using PointOf = decltype(point_or_stand_in<std::decay_t<const Args&>...>());

// Whether `f` takes the items of a point as separate arguments.
template <class F, class Point>
constexpr bool takes_items() {
  if constexpr (TupleLike<Point>) {
    return []<size_t... kItems>(std::index_sequence<kItems...>) {
      return kIsCallable<F, std::tuple_element_t<kItems, Point>&...>;
    }(std::make_index_sequence<std::tuple_size_v<Point>>());
  } else {
    return false;
  }
}

template <class F, class Point>
auto call_at(F& f, Point point) {
  if constexpr (takes_items<F, Point>()) {
    return std::apply(f, point);
  } else if constexpr (kIsCallable<F, Point&>) {
    return f(point);
  } else {
    return NotCallable();
  }
}

template <class F, class Point>
using ReturnedAt = decltype(call_at(std::declval<F&>(), std::declval<Point>()));

// What a function returned, with variables replaced by their values.
template <class Returned>
using ReturnedValue = std::conditional_t<std::convertible_to<Returned, Tensor>, Tensor, ValueOf<Returned>>;

// A variable inside a result would be passed on as its own derivative, so it is not accepted.
template <class Returned>
constexpr bool kIsDifferentiable = (leaves_of<ReturnedValue<Returned>>() & ~kPlainLeaves) == kTensorLeaves;

template <class... Args>
constexpr bool kArePoints = sizeof...(Args) > 0 && is_point<std::tuple<const Args&...>>();

// What `f` returns for arguments of these types. It is not called with any that are not points.
template <class F, class... Args>
using ReturnedFor = ReturnedAt<std::conditional_t<kArePoints<Args...>, F, NotCallable>, PointOf<Args...>>;

// Whether `f` can be differentiated at arguments of these types. If not, that is also a compile error.
template <class F, class... Args>
constexpr bool check_differentiable() {
  static_assert(kArePoints<Args...>,
                "To differentiate a function, pass it tensors, variables, or a std::vector, array, pair or tuple of "
                "them. Make a number a tensor with tf::constant, and capture anything else.");
  using Returned = ReturnedFor<F, Args...>;
  constexpr bool kCallable = !std::is_same_v<Returned, NotCallable>;
  constexpr bool kWrongParameters = kArePoints<Args...> && !kCallable;
  static_assert(!kWrongParameters,
                "A function that is differentiated must take a const tf::Tensor& for each tensor or variable that is "
                "passed, and a const tf::Tensors& for each vector. It must not be a mutable lambda.");
  constexpr bool kWrongResult = kCallable && !kIsDifferentiable<Returned>;
  static_assert(!kWrongResult,
                "A function that is differentiated must return a tensor, or a std::vector, array, map, pair or tuple "
                "of tensors. It cannot return a struct, a plain number or nothing.");
  return kIsDifferentiable<Returned>;
}

// Adapts a function and its arguments to the functions above, which take and give flat lists of tensors.
template <class F, class Point>
class Flattened {
  using Result = ReturnedValue<ReturnedAt<F, Point>>;

 public:
  Flattened(F& f, Point point) : f_(f), point_(std::move(point)) {}

  Tensors point() const { return flatten(point_); }
  FlatFunction function() {
    return [this](const Tensors& tensors) {
      result_.emplace(value_of(call_at(f_, like_point(tensors))));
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

/// Returns a function that computes the gradient of `f`, or of the sum of its results. It takes the arguments of `f`,
/// each of which is a tensor, a variable or a vector of them. For one argument it returns a Tensor or Tensors, and for
/// several a tuple of those.
///
///     auto slope = tf::grad([](const tf::Tensor& x) { return x * x; });
///     tf::print(slope(tf::constant(3.0)));
template <class F>
auto grad(F f) {
  return [f = std::move(f)]<class... Args>(const Args&... args) {
    if constexpr (detail::check_differentiable<const F, Args...>()) {
      return detail::value_and_gradient("grad", f, args...).second;
    } else {
      return detail::PointOf<Args...>();
    }
  };
}

/// Like `grad`, but the function returns a pair: the result of `f`, and the gradient.
template <class F>
auto value_and_grad(F f) {
  return [f = std::move(f)]<class... Args>(const Args&... args) {
    if constexpr (detail::check_differentiable<const F, Args...>()) {
      return detail::value_and_gradient("value_and_grad", f, args...);
    } else {
      return std::pair<Tensor, detail::PointOf<Args...>>();
    }
  };
}

/// The vector-Jacobian product. Returns a pair: `f(x)`, and `cotangent` times the Jacobian of `f` at `x`. `cotangent`
/// is shaped like `f(x)`, and the product like `x`.
///
/// `x` is a tensor, a vector of tensors, or a tuple with one of those for each argument of `f`.
template <class F, class X = Tensors, class V = Tensors>
auto vjp(F f, const X& x, const V& cotangent) {
  constexpr bool kFits = detail::check_differentiable<F, X>();
  constexpr bool kWrongVector = kFits && !detail::is_point<V>();
  static_assert(!kWrongVector,
                "tf::vjp: the cotangent must be a tensor, or a std::vector, array, pair or tuple of tensors, shaped "
                "like the function's result.");
  if constexpr (kFits && !kWrongVector) {
    detail::Flattened flat(f, detail::as_point(x));
    const Tensors cotangents = detail::flatten(detail::as_point(cotangent));
    const detail::Differentiated found = detail::pull_back("vjp", flat.function(), flat.point(), &cotangents);
    return std::pair(flat.like_result(found.values), flat.like_point(found.derivatives));
  } else {
    return std::pair<Tensor, detail::PointOf<X>>();
  }
}

/// The Jacobian-vector product. Returns a pair: `f(x)`, and the Jacobian of `f` at `x` times `tangent`. `tangent` is
/// shaped like `x`, and the product like `f(x)`. `x` takes the same forms as for `vjp`. In eager mode it costs two
/// backward passes.
template <class F, class X = Tensors, class V = Tensors>
auto jvp(F f, const X& x, const V& tangent) {
  constexpr bool kFits = detail::check_differentiable<F, X>();
  constexpr bool kWrongVector = kFits && !detail::is_point<V>();
  static_assert(!kWrongVector,
                "tf::jvp: the tangent must be a tensor, or a std::vector, array, pair or tuple of tensors, shaped "
                "like x.");
  if constexpr (kFits && !kWrongVector) {
    constexpr bool kOnlyTensors =
        detail::leaves_of<detail::ReturnedValue<detail::ReturnedFor<F, X>>>() == detail::kTensorLeaves;
    static_assert(kOnlyTensors,
                  "tf::jvp: the function's result must hold only tensors, since a number has no tangent.");
    detail::Flattened flat(f, detail::as_point(x));
    const Tensors tangents = detail::flatten(detail::as_point(tangent));
    const detail::Differentiated found = detail::push_forward("jvp", flat.function(), flat.point(), tangents);
    return std::pair(flat.like_result(found.values), flat.like_result(found.derivatives));
  } else {
    return std::pair<Tensor, Tensor>();
  }
}

/// Returns the Hessian of `f` at `x` times `vector`, without forming the Hessian. `x` takes the same forms as for
/// `vjp`, and `vector` and the result are shaped like it.
template <class F, class X = Tensors, class V = Tensors>
auto hvp(F f, const X& x, const V& vector) {
  constexpr bool kFits = detail::check_differentiable<F, X>();
  constexpr bool kWrongVector = kFits && !detail::is_point<V>();
  static_assert(!kWrongVector,
                "tf::hvp: the vector must be a tensor, or a std::vector, array, pair or tuple of tensors, shaped like "
                "x.");
  if constexpr (kFits && !kWrongVector) {
    detail::Flattened flat(f, detail::as_point(x));
    const Tensors vectors = detail::flatten(detail::as_point(vector));
    return flat.like_point(detail::hessian_times(flat.function(), flat.point(), vectors));
  } else {
    return detail::PointOf<X>();
  }
}

/// Returns a function that computes the Jacobian of `f`, where `f` takes one tensor and returns one. The Jacobian has
/// the shape of the result followed by that of the argument. It is computed as by `GradientTape::jacobian`.
template <class F>
auto jacobian(F f) {
  constexpr bool kFits = detail::kReturns<Tensor, const F, const Tensor&>;
  static_assert(kFits,
                "tf::jacobian: the function must take one const tf::Tensor& and return one tf::Tensor, and must not "
                "be a mutable lambda. Capture other inputs, and join several results with tf::stack or tf::concat.");
  if constexpr (kFits) {
    return [f = std::move(f)](const Tensor& x) { return detail::jacobian_at(std::cref(f), x); };
  } else {
    return [](const auto&...) { return Tensor(); };
  }
}

/// Returns a function that computes the Hessian of `f`, or of the sum of its results. `f` takes one tensor. The
/// Hessian's shape is that of the argument, followed by the same again.
template <class F>
auto hessian(F f) {
  if constexpr (detail::check_differentiable<const F, Tensor>()) {
    return jacobian(grad(std::move(f)));
  } else {
    return [](const auto&...) { return Tensor(); };
  }
}

}  // namespace tapeflow
#pragma GCC visibility pop
