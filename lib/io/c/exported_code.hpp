// A traced function as one small program, with no kernels left in it.
#pragma once

#include <vector>

#include "lib/scalars/code.hpp"
#include "lib/trace/routine.hpp"
#include "tapeflow/io/export_c.hpp"

namespace tapeflow::io {

struct ExportedCode {
  /// One of the code's buffers, which the C function gets from its caller.
  struct Parameter {
    int buffer;
    Shape shape;
  };

  scalars::Code code;
  std::vector<Parameter> state;
  std::vector<Parameter> inputs;
  std::vector<Parameter> outputs;
};

/// Traces the function, which runs none of its ops. Throws if any op cannot be written.
ExportedCode exported_code(const TensorFunction& function, const std::vector<InputSpec>& inputs);

}  // namespace tapeflow::io
