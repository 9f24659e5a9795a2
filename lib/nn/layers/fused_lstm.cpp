#include "lib/nn/layers/fused_lstm.hpp"

#include <algorithm>

#include "kernels/nn/lstm.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/ops/support/op.hpp"

namespace tapeflow::nn {
namespace {

enum : uint8_t { kX, kKernel, kRecurrentKernel, kBias, kFirstOutput, kFirstMemory };
enum : uint8_t { kSequence, kLastOutput, kLastMemory };

kernels::Lstm lstm_of(const OpCall& call) {
  const Shape& x = call.shape(kX);
  return {.batch = x[0], .steps = x[1], .inputs = x[2], .units = call.shape(kFirstOutput)[1]};
}

Shapes lstm_shapes(const OpCall& call) {
  const kernels::Lstm lstm = lstm_of(call);
  const Shape sequence = {lstm.batch, call.attr<bool>("return_sequences") ? lstm.steps : 0, lstm.units};
  return {sequence, call.shape(kFirstOutput), call.shape(kFirstMemory)};
}

Kernel lstm_kernel(const OpCall& call) {
  return visit_floating(call.dtype(kX), [&]<class T>() -> Kernel {
    return [lstm = lstm_of(call), return_sequences = call.attr<bool>("return_sequences")](Buffers buffers) {
      T* output = buffers.out<T>(kLastOutput);
      T* memory = buffers.out<T>(kLastMemory);
      std::copy_n(buffers.in<T>(kFirstOutput), lstm.batch * lstm.units, output);
      std::copy_n(buffers.in<T>(kFirstMemory), lstm.batch * lstm.units, memory);
      const kernels::LstmWeights<T> weights{.kernel = buffers.in<T>(kKernel),
                                            .recurrent_kernel = buffers.in<T>(kRecurrentKernel),
                                            .bias = buffers.in<T>(kBias)};
      T* sequence = return_sequences ? buffers.out<T>(kSequence) : nullptr;
      kernels::run_lstm(lstm, weights, buffers.in<T>(kX), output, memory, sequence);
    };
  });
}

constexpr OpDef kFusedLstm = OpDef("FusedLSTM")
                                 .input("x", "T")
                                 .input("kernel", "T")
                                 .input("recurrent_kernel", "T")
                                 .input("bias", "T")
                                 .input("first_output", "T")
                                 .input("first_memory", "T")
                                 .output("sequence", "T")
                                 .output("last_output", "T")
                                 .output("last_memory", "T")
                                 .type("T", kFloating)
                                 .attr("return_sequences", false)
                                 .shapes(lstm_shapes)
                                 .kernel(lstm_kernel);

}  // namespace

bool can_fuse_lstm(const Tensors& inputs) {
  if (this_context.tracer != nullptr || this_context.recorders != nullptr) return false;
  if (std::ranges::any_of(inputs, &Tensor::is_symbolic) || inputs[kX].size() == 0) return false;

  // The weights are public, and may have been replaced by others. The separate ops then say what is wrong.
  const int64_t units = inputs[kFirstOutput].shape()[1];
  const int64_t width = kernels::kLstmGates * units;
  return units > 0 && inputs[kKernel].shape() == Shape{inputs[kX].shape()[2], width} &&
         inputs[kRecurrentKernel].shape() == Shape{units, width} && inputs[kBias].shape() == Shape{width};
}

RecurrentResult fused_lstm(const Tensors& inputs, bool return_sequences) {
  const Tensors outputs = execute_all(kFusedLstm, inputs_of(inputs), {return_sequences});
  return {.output = outputs[return_sequences ? kSequence : kLastOutput],
          .state = {outputs[kLastOutput], outputs[kLastMemory]}};
}

}  // namespace tapeflow::nn
