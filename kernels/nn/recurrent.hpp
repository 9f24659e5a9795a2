// The forward pass of an LSTM or a GRU over whole sequences, for float and double. It keeps nothing for a backward
// pass.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

/// The order of the gates within the weights.
enum LstmGate { kLstmInput, kLstmForget, kLstmCandidate, kLstmOutput, kLstmGates };
enum GruGate { kGruUpdate, kGruReset, kGruCandidate, kGruGates };

enum class CellKind : uint8_t { lstm, gru };

/// All extents are positive.
struct Recurrence {
  CellKind cell;
  int64_t batch;
  int64_t steps;
  int64_t inputs;
  int64_t units;
  bool reverse;  // Whether to go from the last step to the first.

  int64_t width() const { return units * (cell == CellKind::lstm ? int64_t{kLstmGates} : int64_t{kGruGates}); }
};

template <class T>
struct RecurrenceBuffers {
  const T* x;                 // [batch, steps, inputs]
  const bool* mask;           // [batch, steps], false at the steps to skip. Null if there are none.
  const T* kernel;            // [inputs, width]
  const T* recurrent_kernel;  // [units, width]
  const T* bias;              // [width]; a GRU has a second row, for the product with the state.
  const T* first_output;      // [batch, units], like the other three states.
  const T* first_memory;      // A GRU has no memory.
  T* last_output;
  T* last_memory;
  T* sequence;  // [batch, steps, units]: every step's output, and zeros at skipped steps. It may be null.
};

/// A skipped step costs no arithmetic, and its input is never read.
template <class T>
void run_recurrence(const Recurrence& shape, const RecurrenceBuffers<T>& buffers);

}  // namespace tapeflow::kernels
