// Ops that hand a tensor's values on unchanged, or in another dtype.
#include "tapeflow/identity.hpp"

#include <bit>
#include <cmath>

#include "lib/core/loops.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"

namespace tapeflow {
namespace {

constexpr OpDef handing_on_op(std::string_view name) {
  return OpDef(name)
      .input("input", "T")
      .output("output", "T")
      .type("T", kAnyType)
      .trait(Trait::aliases_input)
      .shape(like_first_input);
}

constexpr OpDef kIdentity = handing_on_op("Identity").trait(Trait::passes_gradient).trait(Trait::elementwise);
constexpr OpDef kStopGradient = handing_on_op("StopGradient").trait(Trait::no_derivative);

Shapes shapes_of_inputs(const OpCall& call) {
  Shapes shapes;
  for (int input = 0; input < call.num_inputs(); ++input) shapes.push_back(call.shape(input));
  return shapes;
}

void hand_all_on(const Evaluation& e) {
  for (size_t i = 0; i < e.outputs.size(); ++i) e.outputs[i] = *e.inputs[i];
}

constexpr OpDef kIdentityN = evaluated_by(hand_all_on, OpDef("IdentityN"))
                                 .inputs("input", "T")
                                 .outputs("output", "T")
                                 .attr("T", AttrKind::type_list)
                                 .at_least(1)
                                 .shapes(shapes_of_inputs)
                                 .gradients(kNothing, [](Backward& b) {
                                   for (int i = 0; i < b.num_inputs(); ++i) {
                                     if (b.has_upstream(i)) b.set(i, b.upstream(i));
                                   }
                                 });

Kernel cast_kernel(const OpCall& call) {
  if (call.attr<bool>("Truncate") && call.dtype(0) == float64 && call.output_dtype() == float32) {
    return [count = call.shape(0).num_elements()](Buffers buffers) {
      constexpr uint64_t kBitsThatFit = ~uint64_t{0} << (52 - 23);
      for (int64_t i = 0; i < count; ++i) {
        const double value = buffers.in<double>(0)[i];
        const auto cut = std::bit_cast<double>(std::bit_cast<uint64_t>(value) & kBitsThatFit);
        buffers.out<float>()[i] = static_cast<float>(std::isnan(value) ? value : cut);
      }
    };
  }
  return loop_kernel(call, conversion_to(call.output_dtype()));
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
        .shape(like_first_input)
        .kernel(cast_kernel)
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

Tensor cast(const Tensor& x, DType dtype) { return execute(kCast, {x}, {dtype, false}); }

}  // namespace tapeflow
