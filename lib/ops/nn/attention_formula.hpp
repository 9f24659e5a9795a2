// Attention written out in simpler ops. Its decomposition and its higher derivatives share this one formula.
#pragma once

#include <cstdint>

#include "tapeflow/extend/op_call.hpp"

namespace tapeflow::attention_formula {

/// The inputs of Attention and AttentionGrad. Only AttentionGrad has `dy`, the gradient of Attention's output.
enum : uint8_t { kQuery, kKey, kValue, kMask, kDy };

/// The position of the optional query offset, which comes last, among the inputs of each of the two ops.
inline constexpr int kForwardOffsetInput = kMask + 1;
inline constexpr int kBackwardOffsetInput = kDy + 1;

/// The value of the attribute `scale` that stands for 1 / sqrt(depth), since a graph may not know the depth yet.
inline constexpr double kDefaultScale = 0;

/// The factor for the scores of queries of that depth.
double scale_for(const OpAttributes& op, int64_t depth);

/// The decomposition of Attention.
Tensors decompose_attention(const FusedCall& call);

/// The gradient rule of AttentionGrad, which gives attention its second and higher derivatives.
void attention_grad_gradients(Backward& b);

}  // namespace tapeflow::attention_formula
