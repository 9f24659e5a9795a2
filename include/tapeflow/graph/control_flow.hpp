// Branches and loops that depend on a tensor's values.
//
// They work eagerly, in a traced function and in a Graph. transform/scan.hpp has loops with a known number of
// iterations. See docs/guide/control_flow.md for examples.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <type_traits>

#include "tapeflow/detail/nest.hpp"
#include "tapeflow/graph/graph.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

namespace detail {
Tensors cond(const Tensor& predicate, const std::function<Tensors()>& if_true,
             const std::function<Tensors()>& if_false);

template <class T>
constexpr bool kIsBranchResult = kIsNest<T> || std::is_convertible_v<T, Tensor>;

template <class IfTrue, class IfFalse>
auto cond_of_nests(const Tensor& predicate, IfTrue& if_true, IfFalse& if_false) {
  using Returned = std::common_type_t<decltype(call_for_value(if_true)), decltype(call_for_value(if_false))>;
  using Result = std::conditional_t<std::convertible_to<Returned, Tensor>, Tensor, Returned>;

  // The library sees only flat lists of tensors. The last branch to run leaves its result here, as a pattern.
  std::optional<Result> pattern;
  std::vector<int64_t> structure;
  const auto flattened = [&](auto& branch) {
    return [&] {
      const Result result = call_for_value(branch);
      std::vector<int64_t> words = words_of(result);
      if (pattern && words != structure) {
        throw Error("cond: the branches differ in the number of results, or in one that is no tensor");
      }
      pattern = result;
      structure = std::move(words);
      return flatten(result);
    };
  };

  const Tensors tensors = detail::cond(predicate, flattened(if_true), flattened(if_false));
  if constexpr (!std::is_void_v<std::invoke_result_t<IfTrue&>>) {
    return pack_like(std::move(*pattern), tensors.data());
  }
}

}  // namespace detail

/// Returns `if_true()` or `if_false()`, according to `predicate`, a boolean tensor with one element. Only the chosen
/// branch has its side effects. A branch returns nothing, a tensor, or a vector, pair or tuple of tensors. In a traced
/// function or a Graph both branches are traced, and their results must agree in dtypes and ranks.
template <class IfTrue, class IfFalse>
auto cond(const Tensor& predicate, IfTrue&& if_true, IfFalse&& if_false) {
  constexpr bool kCallable = detail::kIsCallable<IfTrue> && detail::kIsCallable<IfFalse>;
  static_assert(kCallable, "tf::cond: each branch must be a function without parameters. Capture what it needs.");
  using True = detail::ResultOf<IfTrue>;
  using False = detail::ResultOf<IfFalse>;
  constexpr bool kAgree = requires { typename std::common_type_t<True, False>; };
  constexpr bool kBranchesDiffer = kCallable && !kAgree;
  static_assert(!kBranchesDiffer,
                "tf::cond: both branches must return the same type. Make a number a tensor with tf::constant.");
  constexpr bool kNests = detail::kIsBranchResult<True> && detail::kIsBranchResult<False>;
  constexpr bool kWrongResult = kCallable && kAgree && !kNests;
  static_assert(!kWrongResult,
                "tf::cond: a branch must return nothing, a tensor, or a std::vector, array, map, pair or tuple of "
                "tensors. In place of a struct, return a std::tuple.");

  if constexpr (kAgree && kNests) {
    return detail::cond_of_nests(predicate, if_true, if_false);
  } else {
    return detail::stand_in<std::conditional_t<kCallable && kAgree, True, Tensor>>();
  }
}

/// The options of `while_loop`.
struct WhileOptions {
  /// The shape of each loop variable, with -1 for a size that may change between iterations. By default none may.
  Shapes shape_invariants = {};
  /// Ends the loop after this many iterations, even if the condition still holds.
  std::optional<int64_t> maximum_iterations = {};
};

/// Replaces the loop variables by `body(variables)` for as long as `condition(variables)` is true, and returns their
/// final values. `condition` returns a boolean tensor with one element. In a traced function or a Graph, each of the
/// two functions is traced once. The loop is differentiable to any order.
Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition,
                   const std::function<Tensors(const Tensors&)>& body, const Tensors& variables,
                   const WhileOptions& options = {});

}  // namespace tapeflow
#pragma GCC visibility pop
