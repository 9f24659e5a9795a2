// Applying a function that is written for one example to a whole batch at once.
//
// See docs/guide/batching.md for examples, and docs/reference/transforms.md for the exact rules.
#pragma once

#include <functional>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/detail/nest.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The options of `vmap`.
struct VmapOptions {
  /// For each argument, the axis of its tensors that holds the batch, or `std::nullopt` if all examples share the
  /// argument. By default it is the first axis of every argument.
  std::vector<std::optional<int64_t>> in_axes = {};
  int64_t out_axis = 0;  ///< The axis of each result that holds the batch.
};

namespace detail {

// One argument of a mapped function, flattened.
struct MappedArgument {
  Tensors tensors;
  bool is_variable;  // Whether it is or holds a variable that the function takes as such.
};

// How a mapped function is called with `Args`, or else the first mistake in that call.
template <class F, class... Args>
struct MappedCall {
  // Variables are passed as their values, unless the function takes only variables.
  static constexpr bool kTakesValues = kIsCallable<const F, ValueOf<Args>&...>;
  using Result =
      typename std::conditional_t<kTakesValues, Call<const F, ValueOf<Args>&...>, Call<const F, Args&...>>::Result;

  static constexpr bool kCallable = !std::is_same_v<Result, NotCallable>;
  static constexpr bool kWrongArguments = !(kIsNest<Args> && ...);
  static constexpr bool kWrongParameters = !kWrongArguments && !kCallable;
  static constexpr bool kWrongResult = !kWrongArguments && kCallable && !kIsTensorNest<Result>;
};

// `f` takes the tensors of all the arguments in one list.
Tensors call_mapped(const std::function<Tensors(const Tensors&)>& f, const std::vector<MappedArgument>& arguments,
                    const VmapOptions& options);

template <class F, class... Args>
auto call_mapped_on(const F& f, const VmapOptions& options, const Args&... args) {
  using Returned = decltype(call_for_value(f, std::declval<Args&>()...));
  std::optional<ValueOf<Returned>> pattern;  // The result for one example.
  const auto flat_function = [&](const Tensors& tensors) {
    std::tuple<Args...> example = pack_like(std::tuple<Args...>(args...), tensors.data());
    const auto call = [&](auto&... items) { return call_for_value(f, items...); };
    pattern.emplace(with_dense_gradients(value_of(std::apply(call, example))));
    return flatten(*pattern);
  };

  const Tensors results =
      call_mapped(flat_function, {{flatten(args), (leaves_of<Args>() & kVariableLeaves) != 0}...}, options);
  if constexpr (!std::is_void_v<std::invoke_result_t<const F&, Args&...>>) {
    return pack_like(std::move(pattern.value()), results.data());
  }
}

}  // namespace detail

/// Returns a batched version of `f`. Its result is that of calling `f` on each example of a batch and stacking the
/// results. Arguments and results are tensors, or the containers of them that `tf::function` takes.
///
/// Each call traces `f` for one example, and then runs each op on the whole batch. Every example has its own random
/// draws, branches and numbers of iterations. It throws if `f` assigns a batched value to a variable, or if a shape
/// depends on batched values.
template <class F>
auto vmap(F f, VmapOptions options = {}) {
  return [f = std::move(f), options = std::move(options)]<class... Args>(const Args&... args) {
    using Call = detail::MappedCall<F, std::decay_t<const Args&>...>;
    static_assert(!Call::kWrongArguments,
                  "tf::vmap: each argument must be a tensor, variable or number, or a std::vector, array, map, pair "
                  "or tuple of them. Capture anything else, such as a model or a struct.");
    static_assert(!Call::kWrongParameters,
                  "tf::vmap: the function must take one parameter for each argument, of the same type, and must not "
                  "be a mutable lambda. One example of a tensor is a tf::Tensor too.");
    static_assert(!Call::kWrongResult,
                  "tf::vmap: the function must return nothing, a tensor, or a std::vector, array, map, pair or tuple "
                  "of tensors. It cannot return a struct or a plain number.");

    if constexpr (Call::kWrongArguments || Call::kWrongParameters || Call::kWrongResult) {
      return detail::stand_in<std::conditional_t<Call::kCallable, typename Call::Result, Tensor>>();
    } else if constexpr (Call::kTakesValues) {
      return detail::call_mapped_on(f, options, detail::value_of<std::decay_t<const Args&>>(args)...);
    } else {
      return detail::call_mapped_on<F, std::decay_t<const Args&>...>(f, options, args...);
    }
  };
}

}  // namespace tapeflow
#pragma GCC visibility pop
