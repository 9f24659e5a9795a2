// What the templates that take a function can tell about it, and about nests, at compile time.
//
// Each such template checks its arguments with a static_assert as soon as it is called, and compiles its real body only
// if the check holds. Otherwise it returns a stand-in of a likely type. A mistake then gives one short error that names
// the caller's line. The checks are bools and not concepts, because compilers explain a failed concept at great length.
// Each static_assert tests one name, since Clang adds three lines to explain a `||`.
#pragma once

#include <concepts>
#include <optional>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "tapeflow/autodiff/gradient.hpp"
#include "tapeflow/variable.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::detail {

template <class T>
constexpr bool kIsOptional = false;
template <class T>
constexpr bool kIsOptional<std::optional<T>> = true;

// A std::pair, std::tuple or std::array.
template <class T>
concept TupleLike = requires { std::tuple_size<T>::value; } &&
                    (std::tuple_size<T>::value == 0 || requires(T& tuple) { std::get<0>(tuple); });

template <class T>
concept Container = requires(T& container) {
  container.begin();
  container.size();
};

// The kinds of leaf that a nest can hold, as bits.
using Leaves = unsigned;
constexpr Leaves kTensorLeaves = 1;
constexpr Leaves kVariableLeaves = 2;
constexpr Leaves kPlainLeaves = 4;  // Numbers, strings and shapes.
constexpr Leaves kUnsupportedLeaves = 8;

// The leaves of a T. The cases are those of `walk`. A tensor that is const, or that the nest only refers to, is
// unsupported, since a copy of the nest must be able to hold other tensors in its place.
template <class T>
constexpr Leaves leaves_of() {
  using Plain = std::remove_cv_t<T>;
  if constexpr (std::is_void_v<T> || std::same_as<Plain, Operation>) {
    return 0;
  } else if constexpr (std::is_reference_v<T>) {
    return leaves_of<const std::remove_reference_t<T>>();
  } else if constexpr (std::same_as<Plain, Tensor> || std::same_as<Plain, Gradient>) {
    return std::is_const_v<T> ? kUnsupportedLeaves : kTensorLeaves;
  } else if constexpr (std::derived_from<Plain, Variable>) {
    return kVariableLeaves;
  } else if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T> || std::same_as<Plain, Shape> ||
                       std::convertible_to<T&, std::string_view>) {
    return kPlainLeaves;
  } else if constexpr (kIsOptional<Plain>) {
    return leaves_of<std::remove_reference_t<decltype(*std::declval<T&>())>>();
  } else if constexpr (Container<T>) {
    using Item = decltype(*std::declval<T&>().begin());
    if constexpr (!std::is_reference_v<Item>) {
      return kUnsupportedLeaves;  // Such as the proxies of std::vector<bool>.
    } else if constexpr (requires { typename T::element_type; }) {
      return leaves_of<Item>();  // A std::span only refers to its elements.
    } else {
      return leaves_of<std::remove_reference_t<Item>>();
    }
  } else if constexpr (TupleLike<T>) {
    return []<size_t... kItems>(std::index_sequence<kItems...>) {
      return (Leaves{0} | ... | leaves_of<std::tuple_element_t<kItems, T>>());
    }(std::make_index_sequence<std::tuple_size_v<T>>());
  } else {
    return kUnsupportedLeaves;
  }
}

// Whether `walk` can visit a T.
template <class T>
constexpr bool kIsNest = (leaves_of<T>() & kUnsupportedLeaves) == 0;

// The same, but not for a T that is only numbers, strings or shapes: that is a mistake where tensors are expected.
template <class T>
constexpr bool kIsTensorNest = kIsNest<T> && leaves_of<T>() != kPlainLeaves;

// Whether `f(args...)` compiles, for an lvalue `f`.
template <class F, class... Args>
constexpr bool kIsCallable = requires { std::declval<F&>()(std::declval<Args>()...); };

// The decayed type of `f(args...)`, or `NotCallable`.
struct NotCallable {};
template <class F, class... Args>
struct Call {
  using Result = NotCallable;
};
template <class F, class... Args>
  requires kIsCallable<F, Args...>
struct Call<F, Args...> {
  using Result = std::decay_t<decltype(std::declval<F&>()(std::declval<Args>()...))>;
};
template <class F, class... Args>
using ResultOf = typename Call<F, Args...>::Result;

template <class Result, class F, class... Args>
constexpr bool kReturns = std::is_convertible_v<ResultOf<F, Args...>, Result>;

// For a static_assert that fails whenever its template is instantiated.
template <class...>
constexpr bool kAccepted = false;

// What a template returns after its check has failed. No program that compiles calls it.
template <class T>
T stand_in() {
  __builtin_unreachable();
}

}  // namespace tapeflow::detail
#pragma GCC visibility pop
