// The ops of an optimizer's step.
#pragma once

#include "kernels/nn/update.hpp"
#include "tapeflow/extend/op_def.hpp"
#include "tapeflow/variable.hpp"

namespace tapeflow {

namespace detail {

/// A rule's ops. Their inputs are the variable, its slots, the float64 learning rate, Adam's correction, the gradient,
/// and for the sparse one its indices. Each is atomic among threads, slots included.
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

/// Gives the learning rate of the step that `steps` has reached, and counts that step.
Tensor begin_step(const Variable& steps, const Variable& schedule);

/// Multiplies the two `powers` by the betas, and gives the factor that undoes the bias of Adam's moments.
Tensor advance_adam_powers(const Variable& powers, double beta1, double beta2);

void assign_variable_rows(const Variable& variable, const Tensor& indices, const Tensor& rows);

/// Throws unless every index is one of `rows` rows. It is stateful, so that in a trace it stays ahead of the updates.
void check_row_indices(const Tensor& indices, int64_t rows, const std::string& variable_name);

}  // namespace tapeflow
