// Builds an elementwise Loop from a function of single values. Such a loop is compiled once, not for each SIMD target.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "kernels/elementwise/loop.hpp"

namespace tapeflow::kernels {

// The work for one element, in the units of parallel.hpp: of a few scalar instructions, and of a call to the C library.
inline constexpr int kScalarCost = 4;
inline constexpr int kLibmCost = 64;

/// Reads one row of one input, whether it is contiguous or repeated.
template <class T>
class ScalarReader {
 public:
  ScalarReader(const LoopInput& input, int64_t row)
      : row_(static_cast<const T*>(input.data) + row * input.row_stride), step_(input.repeated ? 0 : 1) {}

  T operator[](int64_t column) const { return row_[column * step_]; }

 private:
  const T* row_;
  int64_t step_;
};

/// `run` is the Loop of `function`.
template <auto function, class Signature = decltype(function)>
struct ScalarLoop;

template <auto function, class Out, class... In>
struct ScalarLoop<function, Out (*)(In...)> {
  static void run(const LoopInput* inputs, void* out, int64_t out_stride, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; ++row) {
      Out* const out_row = static_cast<Out*>(out) + row * out_stride;
      run_row(std::index_sequence_for<In...>(), inputs, row, out_row, columns);
    }
  }

 private:
  template <size_t... kInput>
  static void run_row(std::index_sequence<kInput...> /*indices*/, const LoopInput* inputs, int64_t row, Out* out,
                      int64_t columns) {
    run_columns(out, columns, ScalarReader<In>(inputs[kInput], row)...);
  }

  static void run_columns(Out* out, int64_t columns, ScalarReader<In>... in) {
    for (int64_t column = 0; column < columns; ++column) out[column] = function(in[column]...);
  }
};

template <auto function>
inline constexpr Loop scalar_loop = ScalarLoop<function>::run;

/// `loops`, plus a scalar loop of `Function::apply<T>` for each integer type T.
template <class Function>
constexpr Loops with_integers(Loops loops) {
  loops.int32 = scalar_loop<&Function::template apply<int32_t>>;
  loops.int64 = scalar_loop<&Function::template apply<int64_t>>;
  loops.uint8 = scalar_loop<&Function::template apply<uint8_t>>;
  return loops;
}

}  // namespace tapeflow::kernels
