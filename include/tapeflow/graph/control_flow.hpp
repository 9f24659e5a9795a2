// Branches and loops that depend on a tensor's values. They work eagerly, in a traced function and in a Graph.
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
}

/// Gives `if_true()` or `if_false()`, according to the one bool in `predicate`. Only the chosen branch has its side
/// effects. A branch returns nothing, a tensor, or a vector, pair or tuple of tensors. In a graph both branches are
/// traced, and their results must agree in dtypes and ranks.
template <class IfTrue, class IfFalse>
auto cond(const Tensor& predicate, IfTrue&& if_true, IfFalse&& if_false) {
  using Returned =
      std::common_type_t<decltype(detail::call_for_value(if_true)), decltype(detail::call_for_value(if_false))>;
  using Result = std::conditional_t<std::convertible_to<Returned, Tensor>, Tensor, Returned>;

  // The library sees only flat lists of tensors. The last branch to run leaves its result here, as a pattern.
  std::optional<Result> pattern;
  std::vector<int64_t> structure;
  const auto flattened = [&](auto& branch) {
    return [&] {
      const Result result = detail::call_for_value(branch);
      std::vector<int64_t> words = detail::words_of(result);
      if (pattern && words != structure) {
        throw Error("cond: the branches differ in the number of results, or in one that is no tensor");
      }
      pattern = result;
      structure = std::move(words);
      return detail::flatten(result);
    };
  };

  const Tensors tensors = detail::cond(predicate, flattened(if_true), flattened(if_false));
  if constexpr (!std::is_void_v<std::invoke_result_t<IfTrue&>>) {
    return detail::pack_like(std::move(*pattern), tensors.data());
  }
}

/// The options of `while_loop`.
struct WhileOptions {
  Shapes shape_invariants = {};  ///< Each loop variable's shape, with -1 where it may change. By default none may.
  std::optional<int64_t> maximum_iterations = {};  ///< Ends the loop even if the condition holds.
};

/// Replaces the loop variables by `body(variables)` for as long as `condition(variables)` holds, and gives their final
/// values. In a graph each of the two functions is traced once. The loop is differentiable to any order.
Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition,
                   const std::function<Tensors(const Tensors&)>& body, const Tensors& variables,
                   const WhileOptions& options = {});

}  // namespace tapeflow
#pragma GCC visibility pop
