#include "kernels/nn/lstm.hpp"

#include <hwy/base.h>

#include <algorithm>
#include <type_traits>

#include "kernels/elementwise/elementwise.hpp"
#include "kernels/product/tile.hpp"
#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {
namespace {

// A thread takes at least this many sequences, since it goes through all the weights at each time step.
constexpr int64_t kSequencesPerGroup = 4;

// With fewer sequences than this, the inputs of many time steps are projected together.
constexpr int64_t kEnoughRows = 12;
constexpr int64_t kStepsAtOnce = kChunkRows;

// The gates of this many values stay in the L1 cache between their loops.
constexpr int64_t kValuesAtOnce = 4096;

/// Weights of [depth, width], which are packed once for all time steps if that pays.
template <class T>
class Projection {
 public:
  Projection(const T* weights, int64_t depth, int64_t width, int64_t usual_rows)
      : shape_{.m = usual_rows,
               .n = width,
               .k = depth,
               .transpose_a = false,
               .transpose_b = false,
               .a_stride = depth,
               .b_stride = width,
               .c_stride = width},
        weights_(weights),
        packed_(packing_pays<T>(shape_) ? packed_size<T>(shape_) : 0) {
    if (packed_.data() != nullptr) pack(shape_, weights, packed_.data());
  }

  void apply(const T* from, int64_t rows, int64_t stride, T* to, const Epilogue<T>& epilogue) const {
    Gemm shape = shape_;
    shape.m = rows;
    shape.a_stride = stride;
    if (packed_.data() != nullptr) {
      gemm_packed(shape, from, packed_.data(), to, epilogue);
    } else {
      gemm(shape, from, weights_, to, epilogue);
    }
  }

 private:
  Gemm shape_;
  const T* weights_;
  Scratch<T> packed_;
};

template <class T>
Loop loop_of(const Loops& loops) {
  return std::is_same_v<T, float> ? loops.float32 : loops.float64;
}

/// The next state of some rows, from their gates before the activations. It overwrites the gates.
template <class T>
void update_state(int64_t rows, int64_t units, T* gates, T* output, T* memory) {
  struct Matrix {
    T* values;
    int64_t stride;
  };
  const auto gate = [&](LstmGate which) { return Matrix{gates + which * units, kLstmGates * units}; };
  const auto compute = [&](Matrix to, const Loops& function, auto... from) {
    const LoopInput inputs[] = {{.data = from.values, .row_stride = from.stride, .repeated = false}...};
    loop_of<T>(function)(inputs, to.values, to.stride, rows, units);
  };
  const Matrix outputs{output, units};
  const Matrix memories{memory, units};

  for (const LstmGate which : {kLstmInput, kLstmForget, kLstmOutput}) compute(gate(which), sigmoid(), gate(which));
  compute(gate(kLstmCandidate), tanh(), gate(kLstmCandidate));
  compute(memories, multiply(), gate(kLstmForget), memories);
  compute(memories, multiply_then_add(), gate(kLstmInput), gate(kLstmCandidate), memories);
  compute(outputs, tanh(), memories);
  compute(outputs, multiply(), gate(kLstmOutput), outputs);
}

/// Runs all the time steps of a batch on the calling thread.
template <class T>
void run_sequences(const Lstm& shape, const LstmWeights<T>& weights, const T* x, T* output, T* memory, T* sequence) {
  const int64_t batch = shape.batch;
  const int64_t steps = shape.steps;
  const int64_t inputs = shape.inputs;
  const int64_t units = shape.units;
  const int64_t width = kLstmGates * units;
  const int64_t steps_at_once = batch < kEnoughRows ? std::min(steps, kStepsAtOnce) : 1;
  const int64_t rows_at_once = std::max<int64_t>(1, kValuesAtOnce / width);
  const Projection<T> from_input(weights.kernel, inputs, width, steps_at_once > 1 ? steps_at_once : batch);
  const Projection<T> from_state(weights.recurrent_kernel, units, width, batch);
  const Scratch<T> projected(batch * steps_at_once * width);  // [batch, steps_at_once, width]
  const Scratch<T> gates(batch * width);

  const auto project_inputs = [&](int64_t first_step) {
    const T* first = x + first_step * inputs;
    const Epilogue<T> add_bias{.bias = weights.bias};
    if (steps_at_once == 1) return from_input.apply(first, batch, steps * inputs, projected.data(), add_bias);
    const int64_t count = std::min(steps_at_once, steps - first_step);
    for (int64_t i = 0; i < batch; ++i) {
      from_input.apply(first + i * steps * inputs, count, inputs, &projected[i * steps_at_once * width], add_bias);
    }
  };

  for (int64_t step = 0; step < steps; ++step) {
    if (step % steps_at_once == 0) project_inputs(step);
    const Epilogue<T> add_inputs{.addend = &projected[step % steps_at_once * width],
                                 .addend_stride = steps_at_once * width};
    from_state.apply(output, batch, units, gates.data(), add_inputs);

    for (int64_t row = 0; row < batch; row += rows_at_once) {
      const int64_t rows = std::min(rows_at_once, batch - row);
      update_state(rows, units, &gates[row * width], output + row * units, memory + row * units);
    }
    if (sequence == nullptr) continue;
    for (int64_t i = 0; i < batch; ++i) std::copy_n(output + i * units, units, sequence + (i * steps + step) * units);
  }
}

}  // namespace

template <class T>
void run_lstm(const Lstm& shape, const LstmWeights<T>& weights, const T* x, T* output, T* memory, T* sequence) {
  const int64_t gate_values = kSequencesPerGroup * shape.steps * kLstmGates * shape.units;
  const int64_t group_cost = gate_values * tile_kernels<T>().cost(shape.inputs + shape.units);
  parallel_for(hwy::DivCeil(shape.batch, kSequencesPerGroup), group_cost, [&](int64_t begin, int64_t end) {
    const int64_t first = begin * kSequencesPerGroup;
    Lstm part = shape;
    part.batch = std::min(shape.batch, end * kSequencesPerGroup) - first;
    run_sequences(part, weights, x + first * shape.steps * shape.inputs, output + first * shape.units,
                  memory + first * shape.units,
                  sequence == nullptr ? nullptr : sequence + first * shape.steps * shape.units);
  });
}

template void run_lstm(const Lstm&, const LstmWeights<float>&, const float*, float*, float*, float*);
template void run_lstm(const Lstm&, const LstmWeights<double>&, const double*, double*, double*, double*);

}  // namespace tapeflow::kernels
