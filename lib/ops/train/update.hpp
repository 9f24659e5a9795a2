// The ops that make up an optimizer's step: the update rules, the step counter, and the handling of sparse gradients.
#pragma once

#include "kernels/nn/update.hpp"
#include "tapeflow/extend/op_def.hpp"
#include "tapeflow/variable.hpp"

namespace tapeflow {

namespace detail {

/// The ops of one update rule. Their inputs are the variable, its slots, the float64 learning rate, the bias correction
/// (Adam only), the gradient, and its indices (sparse only). An op locks the variable and its slots while it runs.
struct UpdateOps {
  kernels::UpdateRule rule;
  const OpDef* dense;
  const OpDef* sparse;  // Null if the rule moves every row in every step.
};

}  // namespace detail

using detail::UpdateOps;

extern const UpdateOps kGradientDescentOps;
extern const UpdateOps kMomentumOps;
extern const UpdateOps kAdagradOps;
extern const UpdateOps kRMSPropOps;
extern const UpdateOps kCenteredRMSPropOps;
extern const UpdateOps kAdamOps;

/// Runs the dense op on inputs that the caller has checked. Eagerly it goes straight to the kernel, since dispatch
/// would take twice as long as the update of a small variable.
void update_checked(const UpdateOps& ops, ListOf<Input> inputs, ListOf<Attr> attrs);

/// Gives the scheduled learning rate for the current value of `steps`, and then increments `steps`.
Tensor begin_step(const Variable& steps, const Variable& schedule);

/// Multiplies `powers`, which holds beta1^t and beta2^t, by the betas. Gives Adam's bias correction for the new t,
/// sqrt(1 - beta2^t) / (1 - beta1^t).
Tensor advance_adam_powers(const Variable& powers, double beta1, double beta2);

/// Overwrites row `indices[i]` of the variable with `rows[i]`.
void assign_variable_rows(const Variable& variable, const Tensor& indices, const Tensor& rows);

/// Throws unless every index is in [0, rows). The op is stateful, so that in a trace it still runs before the updates.
void check_row_indices(const Tensor& indices, int64_t rows, const std::string& variable_name);

}  // namespace tapeflow
