// Loops whose state is a struct. Its member function `tensors()` ties all its members, which are tensors or containers
// of them.
#pragma once

#include <tuple>

#include "tapeflow/comparison.hpp"
#include "tapeflow/graph/control_flow.hpp"

namespace tapeflow::solvers {

template <class State>
Tensors to_tensors(State state) {
  return tapeflow::detail::flatten(state.tensors());
}

/// A copy of `like` with other tensors.
template <class State>
State from_tensors(State like, const Tensors& tensors) {
  tapeflow::detail::pack_like(like.tensors(), tensors.data());  // It assigns through the references.
  return like;
}

/// `tf::where` on such states.
template <class State>
State chosen(const Tensor& condition, const State& if_true, const State& if_false) {
  const Tensors others = to_tensors(if_false);
  Tensors tensors = to_tensors(if_true);
  for (size_t i = 0; i < tensors.size(); ++i) tensors[i] = where(condition, tensors[i], others[i]);
  return from_tensors(if_true, tensors);
}

/// `tf::while_loop` on such a state.
template <class State, class Condition, class Body>
State repeat_while(const Condition& goes_on, const Body& advance, const State& first) {
  const auto condition = [&](const Tensors& now) { return goes_on(from_tensors(first, now)); };
  const auto body = [&](const Tensors& now) { return to_tensors<State>(advance(from_tensors(first, now))); };
  return from_tensors(first, while_loop(condition, body, to_tensors(first)));
}

}  // namespace tapeflow::solvers
