// Reaching the tensors inside the arguments and results of the functions that the library traces or differentiates.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/autodiff/gradient.hpp"
#include "tapeflow/detail/checks.hpp"
#include "tapeflow/variable.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::detail {

/// Visits a value and all that is nested in it. `on_tensor` is called with each tensor, and may assign to it unless
/// `value` is const. `on_word` is called with integers that encode everything else, such as lengths, plain numbers and
/// strings: two values of one type that give the same words differ only in their tensors. Unless `value` is const,
/// `on_gradient` may change each Gradient before its tensors are visited.
template <class T, class OnTensor, class OnWord>
void walk(T& value, OnTensor&& on_tensor, OnWord&& on_word, void (*on_gradient)(Gradient&) = nullptr) {
  using Plain = std::remove_cv_t<T>;
  const auto inner = [&](auto& item) { walk(item, on_tensor, on_word, on_gradient); };
  if constexpr (std::same_as<Plain, Tensor>) {
    on_word(value.defined() ? 1 : 0);
    if (value.defined()) on_tensor(value);
  } else if constexpr (std::same_as<Plain, Gradient>) {
    if constexpr (!std::is_const_v<T>) {
      if (on_gradient != nullptr) on_gradient(value);
    }
    GradientParts parts = take_apart(value);
    inner(parts.slices.values);
    inner(parts.slices.indices);
    inner(parts.slices.dense_shape);
    inner(parts.condition);
    if constexpr (!std::is_const_v<T>) value = put_together(std::move(parts));
  } else if constexpr (std::derived_from<Plain, Variable>) {
    on_word(value.defined() ? static_cast<int64_t>(value.id()) : 0);
  } else if constexpr (std::same_as<Plain, Operation>) {
    // The call itself runs the operation, so the caller gets an empty handle.
    if constexpr (!std::is_const_v<T>) value = Plain();
  } else if constexpr (std::floating_point<Plain>) {
    on_word(std::bit_cast<int64_t>(static_cast<double>(value)));
  } else if constexpr (std::integral<Plain> || std::is_enum_v<Plain>) {
    on_word(static_cast<int64_t>(value));
  } else if constexpr (std::convertible_to<T&, std::string_view>) {
    on_word(static_cast<int64_t>(std::string_view(value).size()));
    for (const char letter : std::string_view(value)) on_word(letter);
  } else if constexpr (std::same_as<Plain, Shape>) {
    on_word(value.rank());
    for (const int64_t extent : value) on_word(extent);
  } else if constexpr (kIsOptional<Plain>) {
    on_word(value ? 1 : 0);
    if (value) inner(*value);
  } else if constexpr (TupleLike<Plain>) {
    std::apply([&](auto&... items) { (inner(items), ...); }, value);
  } else {
    on_word(static_cast<int64_t>(value.size()));
    for (auto& item : value) inner(item);
  }
}

/// The tensors in a value, in order.
template <class T>
Tensors flatten(const T& value) {
  Tensors tensors;
  walk(
      value, [&](const Tensor& tensor) { tensors.push_back(tensor); }, [](int64_t) {});
  return tensors;
}

/// The words that `walk` gives for a value, which encode all of it except its tensors.
template <class T>
std::vector<int64_t> words_of(const T& value) {
  std::vector<int64_t> words;
  walk(
      value, [](const Tensor&) {}, [&](int64_t word) { words.push_back(word); });
  return words;
}

/// A copy of `like` whose tensors are replaced, in order, by the elements of the array `tensors`.
template <class T>
T pack_like(T like, const Tensor* tensors) {
  walk(
      like, [&](auto& tensor) { tensor = *tensors++; }, [](int64_t) {});
  return like;
}

/// `value` with each connected Gradient in it made one dense tensor, so that values can be stacked.
template <class T>
T with_dense_gradients(T value) {
  const auto make_dense = [](Gradient& gradient) {
    if (gradient.connected()) gradient = gradient.dense();
  };
  walk(
      value, [](const Tensor&) {}, [](int64_t) {}, make_dense);
  return value;
}

/// The type that stands for a `T` where only values make sense: variables give way to tensors.
template <class T>
using ValueOf = std::conditional_t<std::derived_from<T, Variable>, Tensor,
                                   std::conditional_t<std::same_as<T, Variables>, Tensors, T>>;

/// A copy of `value`, or, if it is a variable or a vector of them, their present values.
template <class T>
ValueOf<T> value_of(const T& value) {
  if constexpr (std::same_as<T, Variables>) {
    return ValueOf<T>(value.begin(), value.end());
  } else {
    return value;
  }
}

/// Calls `f` and gives its result, or an empty tuple if it returns void, so that callers need no special case for that.
template <class F, class... Args>
auto call_for_value(F&& f, Args&&... args) {
  if constexpr (std::is_void_v<std::invoke_result_t<F, Args...>>) {
    std::forward<F>(f)(std::forward<Args>(args)...);
    return std::tuple<>();
  } else {
    return std::forward<F>(f)(std::forward<Args>(args)...);
  }
}

}  // namespace tapeflow::detail
#pragma GCC visibility pop
