// Normalisations, and the softmax.
#pragma once

#include "lib/onnx/load/translation.hpp"

namespace tapeflow::onnx {

/// The attribute, whose default is the same for all of these ops.
double epsilon_of(Attributes& attributes);

/// Layer, RMS and group normalisation. The scale and the offset broadcast against `x`, and either may be undefined.
Value layer_normalized(const Value& x, const Integers& axes, double epsilon, const Value& scale, const Value& offset);
Value rms_normalized(const Value& x, const Integers& axes, double epsilon, const Value& scale);
Value group_normalized(const Value& x, int64_t groups, double epsilon, const Value& scale, const Value& offset);

}  // namespace tapeflow::onnx
