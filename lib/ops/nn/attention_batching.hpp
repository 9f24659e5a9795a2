// The batching rules of Attention and AttentionGrad.
#pragma once

#include "tapeflow/extend/op_call.hpp"

namespace tapeflow {

Tensors batch_attention(const BatchedCall& call);
Tensors batch_attention_grad(const BatchedCall& call);

}  // namespace tapeflow
