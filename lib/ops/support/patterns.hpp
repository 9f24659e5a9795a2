// The ops that the backward pass and a plan's passes recognise by identity, as in `&op == &patterns::matmul`.
// Each reference is defined in the file of its op.
#pragma once

#include "tapeflow/extend/op_def.hpp"

namespace tapeflow::patterns {

extern const OpDef& add;
extern const OpDef& add_n;
extern const OpDef& subtract;
extern const OpDef& multiply;
extern const OpDef& divide;
extern const OpDef& negative;
extern const OpDef& clip_by_value;
extern const OpDef& select;
extern const OpDef& identity;
extern const OpDef& stop_gradient;
extern const OpDef& cast;
extern const OpDef& gather;
extern const OpDef& bias_add;
extern const OpDef& relu;
extern const OpDef& relu6;
extern const OpDef& relu_grad;
extern const OpDef& batch_norm;
extern const OpDef& fused_batch_norm;
extern const OpDef& max_pool;
extern const OpDef& max_pool_grad;
extern const OpDef& mark_lost_derivative;
extern const OpDef& fill;
extern const OpDef& broadcast_to;
extern const OpDef& sum_to_shape;
extern const OpDef& reshape;
extern const OpDef& expand_dims;
extern const OpDef& squeeze;
extern const OpDef& transpose;
extern const OpDef& matmul;
extern const OpDef& batch_matmul;
extern const OpDef& concat;
extern const OpDef& stack;
extern const OpDef& split;
extern const OpDef& split_v;
extern const OpDef& unstack;

/// The position of the axis among the inputs of `split_v`.
inline constexpr int kSplitVAxisInput = 2;

}  // namespace tapeflow::patterns
