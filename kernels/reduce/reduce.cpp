#include "kernels/reduce/reduce.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <type_traits>

#include "kernels/reduce/finishing_loops.hpp"
#include "kernels/reduce/fold.hpp"
#include "kernels/reduce/terms.hpp"
#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {
namespace {

// With fewer independent outputs than this, the reduced axis is cut up too, so that threads have something to share.
// The cut depends on the shape alone, which makes a result the same for any number of threads.
constexpr int64_t kEnoughTasks = 32;

// Reduces the middle axis of [outer, extent, inner], cut into `pieces`, to [outer, pieces, inner].
template <class T>
void fold_pieces(Fold<T> fold, const T* in, int64_t outer, int64_t extent, int64_t inner, int64_t pieces, T* out) {
  const int64_t panels = (inner + kFoldPanel - 1) / kFoldPanel;
  parallel_for(outer * pieces * panels, extent / pieces * std::min(inner, kFoldPanel), [&](int64_t begin, int64_t end) {
    if (inner == 1 && pieces == 1) return fold.each_row(in + begin * extent, end - begin, extent, out + begin);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t column = task % panels * kFoldPanel;
      const int64_t result = task / panels;
      const int64_t piece = result % pieces;
      const int64_t first = extent * piece / pieces;
      const int64_t rows = extent * (piece + 1) / pieces - first;
      const T* source = in + (result / pieces * extent + first) * inner + column;
      if (inner == 1) {
        fold.each_row(source, 1, rows, out + result);
      } else {
        fold.each_column(source, rows, std::min(kFoldPanel, inner - column), inner, out + result * inner + column);
      }
    }
  });
}

// What combines the partial results of `reducer`.
Reducer second_stage(Reducer reducer) { return reducer == Reducer::sum_of_squares ? Reducer::sum : reducer; }

template <class T>
void fold_axis(Reducer reducer, const T* in, int64_t outer, int64_t extent, int64_t inner, T* out) {
  const Fold<T> fold = fold_for<T>(reducer);
  if (outer * extent * inner < 2 * kWorkPerThread) {
    if (inner == 1) return fold.each_row(in, outer, extent, out);
    if (outer == 1 && inner <= kFoldPanel) return fold.each_column(in, extent, inner, inner, out);
  }
  const int64_t tasks = outer * ((inner + kFoldPanel - 1) / kFoldPanel);
  const int64_t pieces = std::min(kEnoughTasks / tasks, extent * std::min(inner, kFoldPanel) / kWorkPerThread);
  if (pieces < 2) return fold_pieces(fold, in, outer, extent, inner, 1, out);
  const Scratch<T> partial(outer * pieces * inner);
  fold_pieces(fold, in, outer, extent, inner, pieces, partial.data());
  fold_pieces(fold_for<T>(second_stage(reducer)), partial.data(), outer, pieces, inner, 1, out);
}

// One reduced axis at a time, the longest first, since that leaves the least for the others.
template <class T>
void fold_axes(Reducer reducer, Reduction shape, const T* in, T* out) {
  int longest = shape.first_is_reduced ? 0 : 1;
  for (int axis = longest + 2; axis < shape.rank; axis += 2) {
    if (shape.dims[axis] > shape.dims[longest]) longest = axis;
  }
  int64_t outer = 1, inner = 1;
  for (int axis = 0; axis < longest; ++axis) outer *= shape.dims[axis];
  for (int axis = longest + 1; axis < shape.rank; ++axis) inner *= shape.dims[axis];
  const int64_t extent = shape.dims[longest];
  if (outer * inner == shape.outputs) return fold_axis(reducer, in, outer, extent, inner, out);

  const Scratch<T> partial(outer * inner);
  fold_axis(reducer, in, outer, extent, inner, partial.data());
  shape.dims[longest] = 1;
  fold_axes(second_stage(reducer), shape, partial.data(), out);
}

// The mean of equal terms must be exact: subtracting it would otherwise leave a residue, for standardising to magnify.
template <class T>
T checked_mean(const Reduction& shape, const T* first, T mean) {
  if (all_terms(shape, first, [&](T term) { return term == *first; })) return *first;
  if (std::isfinite(mean)) return mean;
  double sum_of_shares = 0;
  const bool terms_are_finite = all_terms(shape, first, [&](T term) {
    sum_of_shares += term / static_cast<double>(shape.terms);
    return std::isfinite(term);
  });
  return terms_are_finite ? static_cast<T>(sum_of_shares) : mean;
}

template <class T>
void turn_sums_into_means(const Reduction& shape, const T* in, T* out) {
  const auto count = static_cast<T>(shape.terms);
  for_each_output_run(shape, [&](const OutputRun run) {
    const T* firsts = in + run.first_term;
    T* means = out + run.output;
    T packed[OutputRun::kLongest];
    for (int64_t i = 0; i < run.count && run.stride != 1; ++i) packed[i] = firsts[i * run.stride];
    if (!finishing_loops<T>().means(means, run.stride == 1 ? firsts : packed, run.count, count)) return;
    for (int64_t i = 0; i < run.count; ++i) {
      const T* first = firsts + i * run.stride;
      if (is_doubtful_mean(means[i], *first)) means[i] = checked_mean(shape, first, means[i]);
    }
  });
}

template <class T>
void reduce_floating(Reducer reducer, const Reduction& shape, const T* in, T* out) {
  if (shape.terms == 0 && reducer == Reducer::mean) {
    std::fill_n(out, shape.outputs, std::numeric_limits<T>::quiet_NaN());
  } else if (shape.terms == 0) {
    fold_for<T>(reducer).each_row(in, shape.outputs, 0, out);
  } else if (shape.terms == 1) {
    fold_for<T>(reducer).each_row(in, shape.outputs, 1, out);
  } else {
    fold_axes(reducer, shape, in, out);
    if (reducer != Reducer::mean) return;
    if (shape.outputs > 1) return turn_sums_into_means(shape, in, out);
    // For one mean, as of a loss, setting up the vector loop would cost ten times the division.
    *out /= static_cast<T>(shape.terms);
    if (is_doubtful_mean(*out, *in)) *out = checked_mean(shape, in, *out);
  }
}

// Integers give the same result in any order, so one walk through the input serves all axes. `inputs` and `outputs`
// count the elements from `axis` inward.
template <class T, class Total, class Combine>
void walk(const Reduction& shape, int axis, const T* in, int64_t inputs, Total* out, int64_t outputs, Combine combine) {
  const int64_t extent = shape.dims[axis];
  const bool reduced = shape.is_reduced(axis);
  if (axis + 1 < shape.rank) {
    inputs /= extent;
    if (!reduced) outputs /= extent;
    const auto descend = [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        walk(shape, axis + 1, in + i * inputs, inputs, reduced ? out : out + i * outputs, outputs, combine);
      }
    };
    return reduced ? descend(0, extent) : parallel_for(extent, 4 * inputs, descend);
  }
  if (reduced) {
    Total total = *out;
    for (int64_t i = 0; i < extent; ++i) total = static_cast<Total>(combine(total, in[i]));
    *out = total;
  } else {
    for (int64_t i = 0; i < extent; ++i) out[i] = static_cast<Total>(combine(out[i], in[i]));
  }
}

template <class T, class Total, class Combine>
void accumulate(const Reduction& shape, const T* in, Total* out, Total identity, Combine combine) {
  std::fill_n(out, shape.outputs, identity);
  if (shape.terms > 0) walk(shape, 0, in, shape.outputs * shape.terms, out, shape.outputs, combine);
}

template <class T>
void reduce_integral(Reducer reducer, const Reduction& shape, const T* in, T* out) {
  using Limits = std::numeric_limits<T>;
  // Unsigned arithmetic wraps, where signed overflow would be undefined.
  if (reducer == Reducer::sum) return accumulate(shape, in, out, T{0}, std::plus<uint64_t>());
  if (reducer == Reducer::product) return accumulate(shape, in, out, T{1}, std::multiplies<uint64_t>());
  if (reducer == Reducer::max || reducer == Reducer::any) {
    return accumulate(shape, in, out, Limits::lowest(), [](T a, T b) { return std::max(a, b); });
  }
  if (reducer == Reducer::min || reducer == Reducer::all) {
    return accumulate(shape, in, out, Limits::max(), [](T a, T b) { return std::min(a, b); });
  }
  using Total = std::conditional_t<std::is_same_v<T, int64_t>, __int128_t, int64_t>;
  const Scratch<Total> sums(shape.outputs);
  accumulate(shape, in, sums.data(), Total{0}, std::plus<Total>());
  for (int64_t i = 0; i < shape.outputs; ++i) out[i] = static_cast<T>(sums[i] / std::max<int64_t>(shape.terms, 1));
}

}  // namespace

Reduction plan_reduction(std::span<const int64_t> dims, uint32_t axis_mask) {
  Reduction shape;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] == 1) continue;
    const bool reduced = (axis_mask >> axis & 1U) != 0;
    (reduced ? shape.terms : shape.outputs) *= dims[axis];
    if (shape.rank == 0) shape.first_is_reduced = reduced;
    if (shape.rank > 0 && shape.is_reduced(shape.rank - 1) == reduced) {
      shape.dims[shape.rank - 1] *= dims[axis];
    } else {
      shape.dims[shape.rank++] = dims[axis];
    }
  }
  return shape;
}

template <class T>
void reduce(Reducer reducer, const Reduction& reduction, const T* in, T* out) {
  if (reduction.outputs == 0) return;
  if (reduction.terms == 1 && reducer != Reducer::sum_of_squares) {
    std::copy_n(in, reduction.outputs, out);
  } else if constexpr (std::is_floating_point_v<T>) {
    reduce_floating(reducer, reduction, in, out);
  } else {
    reduce_integral(reducer, reduction, in, out);
  }
}

template void reduce(Reducer, const Reduction&, const float*, float*);
template void reduce(Reducer, const Reduction&, const double*, double*);
template void reduce(Reducer, const Reduction&, const int32_t*, int32_t*);
template void reduce(Reducer, const Reduction&, const int64_t*, int64_t*);
template void reduce(Reducer, const Reduction&, const uint8_t*, uint8_t*);
template void reduce(Reducer, const Reduction&, const bool*, bool*);

}  // namespace tapeflow::kernels
