// The forward pass of one layer of an LSTM or a GRU, in one direction, as one op. It has no gradient, and serves eager
// calls that nothing records.
#pragma once

#include <span>

#include "kernels/nn/recurrent.hpp"
#include "tapeflow/nn/recurrent_layers.hpp"

namespace tapeflow::nn {

/// One layer's way through the sequences in one direction. The layer has checked x, the mask and the state.
struct RecurrentPass {
  Tensor x;
  Tensor mask;  // [batch, time, 1], or an empty handle.
  Tensor kernel;
  Tensor recurrent_kernel;
  Tensor bias;
  std::span<const Tensor> state;
  bool reverse;
  bool return_sequences;
  bool is_padded_with_zeros;  // Whether x is known to hold zeros at the masked steps.
};

/// Whether the pass is eager, unrecorded and not empty.
bool can_fuse(kernels::CellKind cell, const RecurrentPass& pass);

RecurrentResult run_fused(kernels::CellKind cell, const RecurrentPass& pass);

}  // namespace tapeflow::nn
