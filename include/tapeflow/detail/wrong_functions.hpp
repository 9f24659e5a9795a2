// Overloads that catch a function of the wrong type where a std::function is expected, and say what is accepted.
#pragma once

#include "tapeflow/detail/checks.hpp"
#include "tapeflow/graph/control_flow.hpp"
#include "tapeflow/solvers/find_root.hpp"
#include "tapeflow/solvers/least_squares.hpp"
#include "tapeflow/solvers/odeint.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

template <class Condition, class Body>
  requires(!detail::kReturns<Tensor, Condition, const Tensors&> || !detail::kReturns<Tensors, Body, const Tensors&>)
Tensors while_loop(Condition&& /*condition*/, Body&& /*body*/, const Tensors& /*variables*/,
                   const WhileOptions& /*options*/ = {}) {
  static_assert(detail::kAccepted<Condition, Body>,
                "tf::while_loop: both functions must take the loop variables as one const tf::Tensors&. The condition "
                "must return a tf::Tensor, and the body a tf::Tensors.");
  return {};
}

namespace solvers {

template <class F>
  requires(!detail::kReturns<Tensor, F, const Tensor&>)
Tensor find_root(F&& /*f*/, const Tensor& /*start*/, const FindRootOptions& /*options*/ = {}) {
  static_assert(detail::kAccepted<F>,
                "find_root: the function must take one const tf::Tensor& and return a tf::Tensor.");
  return {};
}

template <class F>
  requires(!detail::kReturns<Tensor, F, const Tensor&>)
LeastSquaresResult least_squares(F&& /*residuals*/, const Tensor& /*start*/,
                                 const LeastSquaresOptions& /*options*/ = {}) {
  static_assert(detail::kAccepted<F>,
                "least_squares: the function must take all parameters as one const tf::Tensor&, and return all "
                "residuals as one tf::Tensor.");
  return {};
}

template <class F>
  requires(!detail::kReturns<Tensor, F, const Tensor&, const Tensor&>)
Tensor odeint(F&& /*slope*/, const Tensor& /*start*/, const Tensor& /*times*/, const OdeOptions& /*options*/ = {}) {
  static_assert(detail::kAccepted<F>,
                "odeint: the function must take (const tf::Tensor& t, const tf::Tensor& y) and return dy/dt as a "
                "tf::Tensor.");
  return {};
}

}  // namespace solvers
}  // namespace tapeflow
#pragma GCC visibility pop
