// An LSTM's whole forward pass as one op. It has no gradient, and serves eager calls that nothing records.
#pragma once

#include "tapeflow/nn/recurrent_layers.hpp"

namespace tapeflow::nn {

/// Whether the call is such, and not empty. `inputs` are x, the kernel, the recurrent kernel, the bias and the state.
bool can_fuse_lstm(const Tensors& inputs);

/// The layer must have checked x and the state.
RecurrentResult fused_lstm(const Tensors& inputs, bool return_sequences);

}  // namespace tapeflow::nn
