#include "kernels/nn/recurrent.hpp"

#include <hwy/base.h>

#include <algorithm>
#include <span>
#include <type_traits>

#include "kernels/elementwise/elementwise.hpp"
#include "kernels/product/tile.hpp"
#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {
namespace {

// A thread takes at least this many sequences, since it goes through all the weights at each time step.
constexpr int64_t kSequencesPerGroup = 4;

// The inputs of several time steps are projected together, as long as that makes no more rows than this.
constexpr int64_t kRowsAtOnce = kChunkRows;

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

  void apply(const T* from, int64_t rows, T* to, const Epilogue<T>& epilogue) const {
    Gemm shape = shape_;
    shape.m = rows;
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
struct Matrix {
  T* values;
  int64_t stride;
};

/// Applies elementwise functions to matrices of one size.
template <class T>
struct Elementwise {
  int64_t rows;
  int64_t columns;

  void operator()(Matrix<T> to, const Loops& function, auto... from) const {
    const LoopInput inputs[] = {{.data = from.values, .row_stride = from.stride, .repeated = false}...};
    const Loop loop = std::is_same_v<T, float> ? function.float32 : function.float64;
    loop(inputs, to.values, to.stride, rows, columns);
  }
};

/// The next state of some rows, from their gates before the activations. It overwrites the gates.
template <class T>
void update_lstm(int64_t rows, int64_t units, T* gates, T* output, T* memory) {
  const auto gate = [&](LstmGate which) { return Matrix<T>{gates + which * units, kLstmGates * units}; };
  const Elementwise<T> compute{rows, units};
  const Matrix<T> outputs{output, units};
  const Matrix<T> memories{memory, units};

  const Elementwise<T> compute_two_gates{rows, 2 * units};
  compute_two_gates(gate(kLstmInput), sigmoid(), gate(kLstmInput));  // And the forget gate, which follows it.
  compute(gate(kLstmOutput), sigmoid(), gate(kLstmOutput));
  compute(gate(kLstmCandidate), tanh(), gate(kLstmCandidate));
  compute(memories, multiply(), gate(kLstmForget), memories);
  compute(memories, multiply_then_add(), gate(kLstmInput), gate(kLstmCandidate), memories);
  compute(outputs, tanh(), memories);
  compute(outputs, multiply(), gate(kLstmOutput), outputs);
}

/// The next state of some rows, from the projections of their input and of their state. It overwrites the second.
template <class T>
void update_gru(int64_t rows, int64_t units, T* from_input, T* from_state, T* output) {
  const auto input = [&](GruGate which) { return Matrix<T>{from_input + which * units, kGruGates * units}; };
  const auto gate = [&](GruGate which) { return Matrix<T>{from_state + which * units, kGruGates * units}; };
  const Elementwise<T> compute{rows, units};
  const Matrix<T> outputs{output, units};

  const Elementwise<T> compute_two_gates{rows, 2 * units};  // The update gate, and the reset gate that follows it.
  compute_two_gates(gate(kGruUpdate), add(), input(kGruUpdate), gate(kGruUpdate));
  compute_two_gates(gate(kGruUpdate), sigmoid(), gate(kGruUpdate));
  compute(gate(kGruCandidate), multiply_then_add(), gate(kGruReset), gate(kGruCandidate), input(kGruCandidate));
  compute(gate(kGruCandidate), tanh(), gate(kGruCandidate));
  compute(outputs, subtract(), outputs, gate(kGruCandidate));
  compute(outputs, multiply_then_add(), gate(kGruUpdate), outputs, gate(kGruCandidate));
}

struct Sequence {
  int64_t index;          // In the batch.
  int64_t length;         // The number of its steps that are not skipped.
  int64_t next_position;  // The first place in [batch, steps] that it has not passed yet.
};

/// Runs some sequences on the calling thread. In round `k` each takes its `k`th unskipped step, wherever that lies.
/// They come longest first, so those that still have steps left are always the first rows of the state.
template <class T>
class Rounds {
 public:
  Rounds(const Recurrence& shape, const RecurrenceBuffers<T>& buffers, std::span<Sequence> sequences)
      : shape_(shape),
        buffers_(buffers),
        sequences_(sequences),
        batch_(std::ssize(sequences)),
        most_inputs_(std::clamp(kRowsAtOnce, batch_, batch_ * shape.steps)),
        block_rows_(std::max<int64_t>(1, kValuesAtOnce / shape.width())),
        from_input_(buffers.kernel, shape.inputs, shape.width(), most_inputs_),
        from_state_(buffers.recurrent_kernel, shape.units, shape.width(), batch_),
        positions_(most_inputs_),
        inputs_(most_inputs_ * shape.inputs),
        projected_(most_inputs_ * shape.width()),
        gates_(batch_ * shape.width()),
        output_(batch_ * shape.units),
        memory_(is_lstm() ? batch_ * shape.units : 0) {}

  void run() {
    const int64_t units = shape_.units;
    for (int64_t row = 0; row < batch_; ++row) {
      const int64_t start = sequences_[row].index * units;
      std::copy_n(buffers_.first_output + start, units, &output_[row * units]);
      if (is_lstm()) std::copy_n(buffers_.first_memory + start, units, &memory_[row * units]);
    }

    for (int64_t round = 0; round < rounds();) {
      const int64_t projected_rows = project_inputs(round);
      for (int64_t first_input = 0; first_input < projected_rows; ++round) {
        const int64_t rows = rows_in(round);
        advance(rows, first_input);
        first_input += rows;
      }
    }

    for (int64_t row = 0; row < batch_; ++row) {
      const int64_t start = sequences_[row].index * units;
      std::copy_n(&output_[row * units], units, buffers_.last_output + start);
      if (is_lstm()) std::copy_n(&memory_[row * units], units, buffers_.last_memory + start);
    }
  }

 private:
  bool is_lstm() const { return shape_.cell == CellKind::lstm; }
  int64_t rounds() const { return sequences_.front().length; }

  int64_t rows_in(int64_t round) const {
    const auto takes_part = [&](const Sequence& sequence) { return sequence.length > round; };
    return std::ranges::partition_point(sequences_, takes_part) - sequences_.begin();
  }

  int64_t take_step(Sequence& sequence) const {
    const int64_t direction = shape_.reverse ? -1 : 1;
    int64_t position = sequence.next_position;
    while (buffers_.mask != nullptr && !buffers_.mask[position]) position += direction;
    sequence.next_position = position + direction;
    return position;
  }

  /// Fills `positions_` and `projected_` with a row for each step, for as many whole rounds as fit. Gives the rows.
  int64_t project_inputs(int64_t first_round) {
    int64_t count = 0;
    for (int64_t round = first_round; round < rounds() && count + rows_in(round) <= most_inputs_; ++round) {
      for (Sequence& sequence : sequences_.first(rows_in(round))) {
        positions_[count] = take_step(sequence);
        std::copy_n(buffers_.x + positions_[count] * shape_.inputs, shape_.inputs, &inputs_[count * shape_.inputs]);
        ++count;
      }
    }
    from_input_.apply(inputs_.data(), count, projected_.data(), {.bias = buffers_.bias});
    return count;
  }

  /// One round, whose rows in `positions_` and `projected_` start at `first_input`.
  void advance(int64_t rows, int64_t first_input) {
    const int64_t units = shape_.units;
    const int64_t width = shape_.width();
    T* const projected = &projected_[first_input * width];
    const Epilogue<T> epilogue = is_lstm() ? Epilogue<T>{.addend = projected, .addend_stride = width}
                                           : Epilogue<T>{.bias = buffers_.bias + width};
    from_state_.apply(output_.data(), rows, gates_.data(), epilogue);

    for (int64_t row = 0; row < rows; row += block_rows_) {
      const int64_t count = std::min(block_rows_, rows - row);
      if (is_lstm()) {
        update_lstm(count, units, &gates_[row * width], &output_[row * units], &memory_[row * units]);
      } else {
        update_gru(count, units, projected + row * width, &gates_[row * width], &output_[row * units]);
      }
    }

    if (buffers_.sequence == nullptr) return;
    for (int64_t row = 0; row < rows; ++row) {
      std::copy_n(&output_[row * units], units, buffers_.sequence + positions_[first_input + row] * units);
    }
  }

  const Recurrence& shape_;
  const RecurrenceBuffers<T>& buffers_;
  const std::span<Sequence> sequences_;
  const int64_t batch_;
  const int64_t most_inputs_;  // The rows that are projected together.
  const int64_t block_rows_;   // The rows whose states are updated together.
  const Projection<T> from_input_;
  const Projection<T> from_state_;
  const Scratch<int64_t> positions_;
  const Scratch<T> inputs_;
  const Scratch<T> projected_;
  const Scratch<T> gates_;
  const Scratch<T> output_;
  const Scratch<T> memory_;
};

/// Counts the steps of one sequence, and writes the zeros of those that it skips.
template <class T>
Sequence start_sequence(const Recurrence& shape, const RecurrenceBuffers<T>& buffers, int64_t index) {
  const int64_t begin = index * shape.steps;
  const int64_t end = begin + shape.steps;
  Sequence sequence{.index = index, .length = shape.steps, .next_position = shape.reverse ? end - 1 : begin};
  if (buffers.mask == nullptr) return sequence;

  for (int64_t position = begin; position < end; ++position) {
    if (buffers.mask[position]) continue;
    --sequence.length;
    if (buffers.sequence != nullptr) std::fill_n(buffers.sequence + position * shape.units, shape.units, T{0});
  }
  return sequence;
}

}  // namespace

template <class T>
void run_recurrence(const Recurrence& shape, const RecurrenceBuffers<T>& buffers) {
  const int64_t groups = hwy::DivCeil(shape.batch, kSequencesPerGroup);
  const int64_t gate_values = kSequencesPerGroup * shape.steps * shape.width();
  const int64_t group_cost = gate_values * tile_kernels<T>().cost(shape.inputs + shape.units);
  parallel_for(groups, group_cost, [&](int64_t begin, int64_t end) {
    // The sequences are dealt to the groups in turn, so that a batch sorted by length gives the threads like shares.
    const Scratch<Sequence> storage((end - begin) * kSequencesPerGroup);
    size_t count = 0;
    for (int64_t group = begin; group < end; ++group) {
      for (int64_t i = group; i < shape.batch; i += groups) storage[count++] = start_sequence(shape, buffers, i);
    }
    const std::span sequences(storage.data(), count);
    if (buffers.mask != nullptr) std::ranges::sort(sequences, std::greater(), &Sequence::length);
    Rounds<T>(shape, buffers, sequences).run();
  });
}

template void run_recurrence(const Recurrence&, const RecurrenceBuffers<float>&);
template void run_recurrence(const Recurrence&, const RecurrenceBuffers<double>&);

}  // namespace tapeflow::kernels
