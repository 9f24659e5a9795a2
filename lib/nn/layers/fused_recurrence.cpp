#include "lib/nn/layers/fused_recurrence.hpp"

#include <algorithm>

#include "lib/dispatch/context.hpp"
#include "lib/ops/support/op.hpp"

namespace tapeflow::nn {
namespace {

using kernels::CellKind;

// A GRU lacks the last input and the last output.
enum : uint8_t { kX, kMask, kKernel, kRecurrentKernel, kBias, kFirstOutput, kFirstMemory };
enum : uint8_t { kSequence, kLastOutput, kLastMemory };

template <CellKind kCell>
Shapes fused_shapes(const OpCall& call) {
  const Shape& state = call.shape(kFirstOutput);
  const Shape sequence = {state[0], call.attr<bool>("return_sequences") ? call.shape(kX)[1] : 0, state[1]};
  if (kCell == CellKind::gru) return {sequence, state};
  return {sequence, state, state};
}

template <CellKind kCell>
Kernel fused_kernel(const OpCall& call) {
  constexpr bool kHasMemory = kCell == CellKind::lstm;
  const Shape& x = call.shape(kX);
  const kernels::Recurrence shape{.cell = kCell,
                                  .batch = x[0],
                                  .steps = x[1],
                                  .inputs = x[2],
                                  .units = call.shape(kFirstOutput)[1],
                                  .reverse = call.attr<bool>("reverse")};
  const bool has_mask = call.shape(kMask).rank() > 0;
  const bool return_sequences = call.attr<bool>("return_sequences");
  return visit_floating(call.dtype(kX), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      kernels::run_recurrence<T>(shape, {.x = buffers.in<T>(kX),
                                         .mask = has_mask ? buffers.in<bool>(kMask) : nullptr,
                                         .kernel = buffers.in<T>(kKernel),
                                         .recurrent_kernel = buffers.in<T>(kRecurrentKernel),
                                         .bias = buffers.in<T>(kBias),
                                         .first_output = buffers.in<T>(kFirstOutput),
                                         .first_memory = kHasMemory ? buffers.in<T>(kFirstMemory) : nullptr,
                                         .last_output = buffers.out<T>(kLastOutput),
                                         .last_memory = kHasMemory ? buffers.out<T>(kLastMemory) : nullptr,
                                         .sequence = return_sequences ? buffers.out<T>(kSequence) : nullptr});
    };
  });
}

template <CellKind kCell>
constexpr OpDef fused_op(std::string_view name) {
  return OpDef(name)
      .input("x", "T")
      .input("mask", boolean)  // A scalar stands for no mask.
      .input("kernel", "T")
      .input("recurrent_kernel", "T")
      .input("bias", "T")
      .input("first_output", "T")
      .output("sequence", "T")
      .output("last_output", "T")
      .type("T", kFloating)
      .attr("reverse", false)
      .attr("return_sequences", false)
      .shapes(fused_shapes<kCell>)
      .kernel(fused_kernel<kCell>);
}

constexpr OpDef kFusedGru = fused_op<CellKind::gru>("FusedGRU");
constexpr OpDef kFusedLstm =
    fused_op<CellKind::lstm>("FusedLSTM").input("first_memory", "T").output("last_memory", "T");

}  // namespace

bool can_fuse(CellKind cell, const RecurrentPass& pass) {
  if (this_context.tracer != nullptr || this_context.recorders != nullptr) return false;
  const bool mask_is_symbolic = pass.mask.defined() && pass.mask.is_symbolic();
  if (pass.x.is_symbolic() || mask_is_symbolic || std::ranges::any_of(pass.state, &Tensor::is_symbolic)) return false;
  if (pass.kernel.is_symbolic() || pass.recurrent_kernel.is_symbolic() || pass.bias.is_symbolic()) return false;
  if (pass.x.size() == 0) return false;

  // The weights are public, and may have been replaced by others. The separate ops then say what is wrong.
  const bool is_lstm = cell == CellKind::lstm;
  const int64_t units = pass.state[0].shape()[1];
  const int64_t width = is_lstm ? kernels::kLstmGates * units : kernels::kGruGates * units;
  return units > 0 && pass.kernel.shape() == Shape{pass.x.shape()[2], width} &&
         pass.recurrent_kernel.shape() == Shape{units, width} &&
         pass.bias.shape() == (is_lstm ? Shape{width} : Shape{2, width});
}

RecurrentResult run_fused(CellKind cell, const RecurrentPass& pass) {
  const Tensor mask = pass.mask.defined() ? pass.mask : scalar(true, boolean);
  const auto run = [&](const OpDef& op, const auto&... state) {
    return execute_all(op, {pass.x, mask, pass.kernel, pass.recurrent_kernel, pass.bias, state...},
                       {pass.reverse, pass.return_sequences});
  };
  const Tensors outputs =
      cell == CellKind::lstm ? run(kFusedLstm, pass.state[0], pass.state[1]) : run(kFusedGru, pass.state[0]);
  return {.output = outputs[pass.return_sequences ? kSequence : kLastOutput],
          .state = Tensors(outputs.begin() + kLastOutput, outputs.end())};
}

}  // namespace tapeflow::nn
