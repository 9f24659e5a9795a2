// Running an op's decomposition, and checking its results.
#include "tapeflow/extend/op_def.hpp"

#include <vector>

#include "lib/core/errors/fail.hpp"
#include "lib/dispatch/checked_call.hpp"
#include "lib/dispatch/signature.hpp"

namespace tapeflow {
namespace {

// A faulty decomposition would otherwise show only when the exported graph runs, far from its cause.
void require_declared_outputs(const OpCall& call, const Tensors& results) {
  const std::string_view name = call.op().name();
  if (std::ssize(results) != call.num_outputs()) {
    fail("{}: has {} outputs, but its decomposition gives {}", name, call.num_outputs(), results.size());
  }
  for (int output = 0; output < call.num_outputs(); ++output) {
    const Tensor& result = results[output];
    const DType dtype = call.output_dtype(output);
    const Shape& shape = call.output_shape(output);
    if (result.dtype() != dtype || !result.shape().is_compatible_with(shape)) {
      fail("{}: output {} is {}, but its decomposition gives {}", name, output, describe(dtype, shape),
           describe(result));
    }
  }
}

}  // namespace

bool OpDef::can_decompose(ListOf<Attr> attrs) const {
  check_attrs(signature_, attrs);
  if (!has_decomposition()) return false;
  return behaviour_.decomposition_applies == nullptr || behaviour_.decomposition_applies({*this, attrs});
}

Tensors OpDef::decompose(ListOf<Tensor> inputs, ListOf<Attr> attrs) const {
  const std::vector<Input> call_inputs(inputs.begin(), inputs.end());
  const CheckedCall checked(*this, call_inputs, attrs);
  if (!has_decomposition()) fail("{}: has no decomposition", name());
  if (!can_decompose(attrs)) fail("{}: has no decomposition for these attributes", name());

  Tensors results = behaviour_.decomposition(FusedCall(checked.call, inputs));
  require_declared_outputs(checked.call, results);
  return results;
}

}  // namespace tapeflow
