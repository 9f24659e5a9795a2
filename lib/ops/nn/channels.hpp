// Helpers for ops with a parameter for each channel.
#pragma once

#include <string_view>

#include "tapeflow/extend/op_call.hpp"

namespace tapeflow {

/// The axis of the channels, according to the op's `data_format`: the second or the last.
int channel_axis(const OpAttributes& op, int rank);

/// Throws unless an input, called `what`, is a vector with an entry for each channel, along `axis` of `x`.
void require_per_channel(const OpCall& call, int input, std::string_view what, const Shape& x, int axis = -1);

/// Throws unless the op's `epsilon` is finite and not negative.
void require_epsilon(const OpCall& call);

/// (x - mean) / sqrt(variance + epsilon) * scale + offset, for the decomposition of an op that has the attribute
/// `epsilon` and whose first three inputs are x, the scale and the offset.
Tensor normalize_with_moments(const FusedCall& call, const Tensor& mean, const Tensor& variance);

/// For a batching rule: an input with an entry for each channel, shaped to broadcast against the first input, whose
/// examples have their channels along `axis`. Extents that a graph does not know are compared when it runs.
Tensor aligned_with_channels(const BatchedCall& call, int input, int axis);

/// The sum for each channel: it reduces every axis but `axis`.
Tensor channel_sums(const Tensor& x, int axis = -1);

}  // namespace tapeflow
