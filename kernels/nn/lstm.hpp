// The forward pass of an LSTM over whole sequences, for float and double. It keeps nothing for a backward pass.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

/// The order of the gates within the weights.
enum LstmGate { kLstmInput, kLstmForget, kLstmCandidate, kLstmOutput, kLstmGates };

/// All extents are positive.
struct Lstm {
  int64_t batch;
  int64_t steps;
  int64_t inputs;
  int64_t units;
};

template <class T>
struct LstmWeights {
  const T* kernel;            // [inputs, gates * units]
  const T* recurrent_kernel;  // [units, gates * units]
  const T* bias;
};

/// `x` is [batch, steps, inputs]. `output` and `memory` are [batch, units], and go from the first state to the last.
/// Unless it is null, `sequence` gets every step's output, as [batch, steps, units].
template <class T>
void run_lstm(const Lstm& shape, const LstmWeights<T>& weights, const T* x, T* output, T* memory, T* sequence);

}  // namespace tapeflow::kernels
