// Ops that pass a tensor's values on unchanged, or in another dtype. The functions of identity.hpp that read or change
// a shape are in lib/ops/array/.
#include "tapeflow/identity.hpp"

#include <bit>
#include <cmath>
#include <limits>

#include "lib/core/loops.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/ops/support/slicing.hpp"
#include "lib/scalars/scalar_call.hpp"

namespace tapeflow {
namespace {

constexpr OpDef pass_through_op(std::string_view name) {
  return OpDef(name)
      .input("input", "T")
      .output("output", "T")
      .type("T", kAnyType)
      .trait(Trait::aliases_input)
      .trait(Trait::maps_leading_axes)
      .shape(like_first_input);
}

constexpr OpDef kIdentity = pass_through_op("Identity").trait(Trait::passes_gradient).trait(Trait::elementwise);
constexpr OpDef kStopGradient = pass_through_op("StopGradient").trait(Trait::no_derivative);

Shapes shapes_of_inputs(const OpCall& call) {
  Shapes shapes;
  for (int input = 0; input < call.num_inputs(); ++input) shapes.push_back(call.shape(input));
  return shapes;
}

void pass_inputs_through(const Evaluation& evaluation) {
  for (size_t i = 0; i < evaluation.outputs.size(); ++i) evaluation.outputs[i] = *evaluation.inputs[i];
}

void identity_n_gradients(Backward& b) {
  for (int i = 0; i < b.num_inputs(); ++i) {
    if (b.has_upstream(i)) b.set(i, b.upstream(i));
  }
}

constexpr OpDef kIdentityN = evaluated_by(pass_inputs_through, OpDef("IdentityN"))
                                 .inputs("input", "T")
                                 .outputs("output", "T")
                                 .attr("T", AttrKind::type_list)
                                 .at_least(1)
                                 .trait(Trait::maps_leading_axes)
                                 .shapes(shapes_of_inputs)
                                 .gradients(kNothing, identity_n_gradients);

// Converts by dropping the low bits of the mantissa, where a plain conversion would round to the nearest.
float truncate_to_float(double value) {
  if (std::isnan(value)) return static_cast<float>(value);  // Dropping bits could turn a NaN into an infinity.
  constexpr int kDroppedBits = std::numeric_limits<double>::digits - std::numeric_limits<float>::digits;
  constexpr uint64_t kKeptBits = ~uint64_t{0} << kDroppedBits;
  return static_cast<float>(std::bit_cast<double>(std::bit_cast<uint64_t>(value) & kKeptBits));
}

bool truncates(const OpCall& call) {
  return call.attr<bool>("Truncate") && call.dtype(0) == float64 && call.output_dtype() == float32;
}

Kernel cast_kernel(const OpCall& call) {
  if (!truncates(call)) return loop_kernel(call, conversion_to(call.output_dtype()));
  return [count = call.shape(0).num_elements()](Buffers buffers) {
    for (int64_t i = 0; i < count; ++i) buffers.out<float>()[i] = truncate_to_float(buffers.in<double>(0)[i]);
  };
}

void cast_form(ScalarCall& call) {
  if (truncates(call)) return call.decline();
  map_elements(call, [&](const Scalars& x) { return cast(x[0], call.output_dtype()); });
}

constexpr OpDef kCast =
    OpDef("Cast")
        .input("x", "SrcT")
        .output("y", "DstT")
        .type("SrcT", kAnyType)
        .type("DstT", kAnyType)
        .attr("Truncate", false)
        .trait(Trait::aliases_input)
        .trait(Trait::elementwise)
        .trait(Trait::maps_leading_axes)
        .shape(like_first_input)
        .kernel(cast_kernel)
        .slicing(slice_by_broadcasting)
        .scalar_form(cast_form)
        .gradient(0, kNothing, [](const Backward& b) { return cast(b.upstream(), b.input_dtype(0)); });

}  // namespace

constinit const OpDef& patterns::identity = kIdentity;
constinit const OpDef& patterns::stop_gradient = kStopGradient;
constinit const OpDef& patterns::cast = kCast;

OpList identity_ops() {
  static constexpr const OpDef* kOps[] = {&kIdentity, &kStopGradient, &kIdentityN, &kCast};
  return kOps;
}

Tensor identity(const Tensor& x, const NameOptions& options) { return execute(kIdentity, {x}, {}, options.name); }

Tensor stop_gradient(const Tensor& x) { return execute(kStopGradient, {x}); }

Tensor cast(const Tensor& x, DType dtype) { return execute(kCast, {x}, {dtype, /*Truncate=*/false}); }

}  // namespace tapeflow
