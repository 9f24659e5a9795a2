// Branches and loops that depend on a tensor's values, in either mode.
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

/// Gives `if_true()` or `if_false()`, as the one bool in `predicate` says; only that branch has its effects. Each gives
/// nothing, a tensor, or a vector, pair or tuple of tensors. In a graph both are traced, and must agree in dtypes and
/// ranks.
template <class IfTrue, class IfFalse>
auto cond(const Tensor& predicate, IfTrue&& if_true, IfFalse&& if_false) {
  using Returned =
      std::common_type_t<decltype(detail::call_for_value(if_true)), decltype(detail::call_for_value(if_false))>;
  using Result = std::conditional_t<std::convertible_to<Returned, Tensor>, Tensor, Returned>;
  std::optional<Result> like;
  std::vector<int64_t> structure;
  const auto flat = [&](auto& branch) {
    return [&] {
      const Result result = detail::call_for_value(branch);
      std::vector<int64_t> words = detail::words_of(result);
      if (like && words != structure)
        throw Error("cond: the branches differ in the number of results, or in one that is no tensor");
      like = result;
      structure = std::move(words);
      return detail::flatten(result);
    };
  };
  const Tensors tensors = detail::cond(predicate, flat(if_true), flat(if_false));
  if constexpr (!std::is_void_v<std::invoke_result_t<IfTrue&>>)
    return detail::pack_like(std::move(*like), tensors.data());
}

/// The options of `while_loop`.
struct WhileOptions {
  Shapes shape_invariants = {};  ///< The shape of each loop variable, with -1 where it changes. By default none does.
  std::optional<int64_t> maximum_iterations = {};  ///< Ends the loop even if the condition holds.
};

/// Replaces the loop variables by `body(variables)` for as long as `condition(variables)` holds, and gives the last.
/// In a graph each function is traced once. It is differentiable to any order.
Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition,
                   const std::function<Tensors(const Tensors&)>& body, const Tensors& variables,
                   const WhileOptions& options = {});

}  // namespace tapeflow
#pragma GCC visibility pop
