// The batching rules of the attention ops and of their gradient ops.
#pragma once

#include "tapeflow/extend/op_call.hpp"

namespace tapeflow {

Tensors batch_attention(const BatchedCall& call);
Tensors batch_attention_grad(const BatchedCall& call);

}  // namespace tapeflow
