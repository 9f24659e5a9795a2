// What a plan needs in order to give a convolution a kernel of its own.
#pragma once

#include <optional>

#include "kernels/convolution/convolution.hpp"
#include "tapeflow/extend/op_def.hpp"

namespace tapeflow {

/// Whether it is the forward op of a plain, grouped or depthwise convolution.
bool is_convolution(const OpDef& op);

/// Any of those as a grouped convolution. A depthwise one has a group for each channel.
struct ConvolutionShape {
  kernels::Convolution shape;
  int64_t groups;
};
/// Empty for a grouped or depthwise op with one group. Those skip the padding, where a plain convolution multiplies it
/// by the weights, which may be infinite.
std::optional<ConvolutionShape> convolution_shape(const OpCall& call);

}  // namespace tapeflow
