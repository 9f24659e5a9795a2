// Dropout. Like the ops in lib/ops/state/random.cpp, it is a pure function of its random key.
#include "tapeflow/nn/dropout.hpp"

#include "kernels/random/random.hpp"
#include "lib/ops/state/random_keys.hpp"
#include "lib/ops/state/random_state.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/slicing.hpp"

namespace tapeflow {
namespace {

Shape dropout_shape(const OpCall& call) {
  const auto rate = call.attr<double>("rate");
  if (!(rate >= 0 && rate < 1)) fail("the rate is {}, but must be in [0, 1)", rate);
  return shape_with_part_per_key(call, /*least_rank=*/0);
}

Kernel dropout_kernel(const OpCall& call) {
  const PartPerKey parts(call);
  const auto rate = call.attr<double>("rate");
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      parts.for_each(buffers, [&](kernels::RandomKey key, int64_t part) {
        const int64_t first = part * parts.size();
        kernels::dropout(key, rate, /*position=*/0, parts.size(), buffers.in<T>(0) + first, buffers.out<T>() + first);
      });
    };
  });
}

Kernel dropout_at_position_kernel(const OpCall& call) {
  const PartPerKey parts(call);
  const auto rate = call.attr<double>("rate");
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      const int64_t position = *buffers.in<int64_t>(2) * *buffers.in<int64_t>(3);
      parts.for_each(buffers, [&](kernels::RandomKey key, int64_t /*part*/) {
        kernels::dropout(key, rate, position, parts.size(), buffers.in<T>(0), buffers.out<T>());
      });
    };
  });
}

constexpr OpDef dropout_op() {
  return OpDef("Dropout")
      .input("x", "T")
      .input("key", int64)
      .output("y", "T")
      .attr("rate", AttrKind::floating)
      .type("T", kFloating)
      .shape(dropout_shape);
}

// Only plans use this. It gives a slice the part of the mask that it has in the whole tensor.
constexpr OpDef kDropoutAtPosition =
    dropout_op().input("first_unit", int64).input("unit_size", int64).kernel(dropout_at_position_kernel);

Slicings slice_dropout(const OpCall& call) {
  const bool has_one_key = call.shape(kRandomKeyInput).rank() == 1;
  if (!has_one_key) return slice_first_axis<0, kRandomKeyInput>(call);
  if (call.shape(0).rank() == 0) return {};
  Slicings slicings = slice_first_axis<0>(call);
  slicings.ways[0].op_at_position = &kDropoutAtPosition;
  return slicings;
}

// The same key drops the same elements of the upstream gradient, so the tape keeps no mask.
Tensor dropout_gradient(const Backward& b) {
  return execute(b.op(), {b.upstream(), b.input(kRandomKeyInput)}, b.attrs());
}

// Under `vmap` a shared key is repeated for each example, so all get the mask that the op gives for that key alone.
constexpr OpDef kDropout = dropout_op()
                               .trait(Trait::elementwise)
                               .trait(Trait::maps_leading_axes)
                               .kernel(dropout_kernel)
                               .slicing(slice_dropout)
                               .gradient(0, kNothing, dropout_gradient);

}  // namespace

OpList dropout_ops() {
  static constexpr const OpDef* kOps[] = {&kDropout};
  return kOps;
}

Tensor nn::dropout(const Tensor& x, double rate) {
  if (rate == 0 && is_floating(x.dtype())) return x;  // Any other dtype goes on, for the op to refuse.
  return execute(kDropout, {x, next_random_key()}, {rate});
}

}  // namespace tapeflow
