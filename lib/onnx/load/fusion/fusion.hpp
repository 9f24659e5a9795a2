// Finding the layers that exporters write out as many small ops, and running each as one op again.
#pragma once

#include "lib/onnx/load/model.hpp"

namespace tapeflow::onnx {

/// Fuses layer, RMS and group normalisation, GELU and attention. The nodes must have their translations.
void fuse_layers(Model& model);

}  // namespace tapeflow::onnx
