// Attention written out in simpler ops. Its decomposition and its higher derivatives share this one formula.
#pragma once

#include <cstdint>

#include "tapeflow/extend/op_def.hpp"

namespace tapeflow::attention_formula {

/// The first inputs of the four ops. Only the gradient ops have `dy`, the gradient of the attention's output.
enum : uint8_t { kQuery, kKey, kValue, kMask, kDy };

/// The output of AttentionGradV2 that follows the gradients of the query, the key and the value.
inline constexpr int kDscores = 3;

/// The axis of the heads in the query, the key and the value, if they have that many axes.
inline constexpr int kHeads = -3;

/// The positions of an op's last inputs.
struct LastInputs {
  explicit LastInputs(const OpDef& op)
      : is_v2(op.name().ends_with("V2")),
        offset(static_cast<int>(op.signature().inputs.size()) - 1),
        keep(offset - 1),
        bias(offset - 2) {}

  /// Whether an input broadcasts to the scores, [..., queries, keys].
  bool is_per_score(int input) const { return input == kMask || (is_v2 && (input == bias || input == keep)); }

  bool is_v2;  // Only the V2 ops have `bias` and `keep`.
  int offset;  // A call may leave the query offset out.
  int keep;
  int bias;
};

/// The value of the attribute `scale` that stands for 1 / sqrt(depth), since a graph may not know the depth yet.
inline constexpr double kDefaultScale = 0;

/// The factor for the scores of queries of that depth.
double scale_for(const OpAttributes& op, int64_t depth);

/// The decomposition of Attention and AttentionV2.
Tensors decompose_attention(const FusedCall& call);

/// The gradient rule of the gradient ops, which gives attention its second and higher derivatives.
void attention_grad_gradients(Backward& b);

}  // namespace tapeflow::attention_formula
