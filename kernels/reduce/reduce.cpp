#include "kernels/reduce/reduce.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <stdexcept>
#include <type_traits>

#include "kernels/reduce/finishing_loops.hpp"
#include "kernels/reduce/fold.hpp"
#include "kernels/reduce/terms.hpp"
#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {
namespace {

// Floating-point reductions fold one axis at a time, by the vector loops of fold.hpp.

// With fewer independent tasks than this, the reduced axis is also cut into pieces, so that threads have work to share.
// The cut depends on the shape alone, which makes the result the same for any number of threads.
constexpr int64_t kEnoughTasks = 32;

// How many calls of `Fold::each_column` it takes to cover the columns.
int64_t panels_for(int64_t columns) { return (columns + kFoldPanel - 1) / kFoldPanel; }

// Cuts the middle axis of [outer, extent, inner] into `pieces` and folds each piece, to give [outer, pieces, inner].
template <class T>
void fold_pieces(Fold<T> fold, const T* in, int64_t outer, int64_t extent, int64_t inner, int64_t pieces, T* out) {
  const int64_t panels = panels_for(inner);
  const int64_t task_cost = extent / pieces * std::min(inner, kFoldPanel);
  parallel_for(outer * pieces * panels, task_cost, [&](int64_t begin, int64_t end) {
    if (inner == 1 && pieces == 1) {  // Each task is a whole row, so one call does them all.
      fold.each_row(in + begin * extent, end - begin, extent, out + begin);
      return;
    }

    for (int64_t task = begin; task < end; ++task) {
      const int64_t column = task % panels * kFoldPanel;
      const int64_t out_row = task / panels;
      const int64_t outer_index = out_row / pieces;
      const int64_t piece = out_row % pieces;
      const int64_t first = extent * piece / pieces;
      const int64_t length = extent * (piece + 1) / pieces - first;
      const T* source = in + (outer_index * extent + first) * inner + column;
      if (inner == 1) {
        fold.each_row(source, 1, length, out + out_row);
      } else {
        fold.each_column(source, length, std::min(kFoldPanel, inner - column), inner, out + out_row * inner + column);
      }
    }
  });
}

// The reducer that combines the partial results of `reducer`.
Reducer second_stage(Reducer reducer) { return reducer == Reducer::sum_of_squares ? Reducer::sum : reducer; }

// Reduces [outer, extent, inner] to [outer, inner].
template <class T>
void fold_axis(Reducer reducer, const T* in, int64_t outer, int64_t extent, int64_t inner, T* out) {
  const Fold<T> fold = fold_for<T>(reducer);

  // An input too small for two threads is folded by a single call, if its shape allows.
  const bool is_small = outer * extent * inner < 2 * kWorkPerThread;
  if (is_small && inner == 1) {
    fold.each_row(in, outer, extent, out);
    return;
  }
  if (is_small && outer == 1 && inner <= kFoldPanel) {
    fold.each_column(in, extent, inner, inner, out);
    return;
  }

  const int64_t tasks = outer * panels_for(inner);
  const int64_t task_cost = extent * std::min(inner, kFoldPanel);
  const int64_t pieces = std::min(kEnoughTasks / tasks, task_cost / kWorkPerThread);
  if (pieces < 2) {
    fold_pieces(fold, in, outer, extent, inner, /*pieces=*/1, out);
    return;
  }

  const Scratch<T> partial(outer * pieces * inner);
  fold_pieces(fold, in, outer, extent, inner, pieces, partial.data());
  fold_pieces(fold_for<T>(second_stage(reducer)), partial.data(), outer, pieces, inner, /*pieces=*/1, out);
}

// Folds the longest reduced axis first, since that leaves the least data for the others.
template <class T>
void fold_axes(Reducer reducer, Reduction shape, const T* in, T* out) {
  int longest = shape.first_is_reduced ? 0 : 1;
  for (int axis = longest + 2; axis < shape.rank; axis += 2) {
    if (shape.dims[axis] > shape.dims[longest]) longest = axis;
  }

  int64_t outer = 1;
  int64_t inner = 1;
  for (int axis = 0; axis < longest; ++axis) outer *= shape.dims[axis];
  for (int axis = longest + 1; axis < shape.rank; ++axis) inner *= shape.dims[axis];
  const int64_t extent = shape.dims[longest];

  const bool is_last_reduced_axis = outer * inner == shape.outputs;
  if (is_last_reduced_axis) {
    fold_axis(reducer, in, outer, extent, inner, out);
    return;
  }

  const Scratch<T> partial(outer * inner);
  fold_axis(reducer, in, outer, extent, inner, partial.data());
  shape.dims[longest] = 1;
  fold_axes(second_stage(reducer), shape, partial.data(), out);
}

// Corrects a doubtful mean by looking at its terms, the first of which is at `first`.
template <class T>
T corrected_mean(const Reduction& shape, const T* first, T mean) {
  // The mean of equal terms must be exact. Otherwise subtracting it leaves a residue, which standardising magnifies.
  if (all_terms(shape, first, [&](T term) { return term == *first; })) return *first;
  if (std::isfinite(mean)) return mean;

  // If the terms are finite then their sum overflowed, which dividing each term first avoids.
  double sum_of_quotients = 0;
  const bool terms_are_finite = all_terms(shape, first, [&](T term) {
    sum_of_quotients += term / static_cast<double>(shape.terms);
    return std::isfinite(term);
  });
  return terms_are_finite ? static_cast<T>(sum_of_quotients) : mean;
}

template <class T>
void turn_sums_into_means(const Reduction& shape, const T* in, T* out) {
  const auto count = static_cast<T>(shape.terms);
  for_each_output_run(shape, [&](const OutputRun run) {
    const T* first_terms = in + run.first_term;
    T* means = out + run.output;

    // The vector loop needs the first terms to be contiguous.
    T gathered[OutputRun::kLongest];
    const T* contiguous_first_terms = first_terms;
    if (run.stride != 1) {
      for (int64_t i = 0; i < run.count; ++i) gathered[i] = first_terms[i * run.stride];
      contiguous_first_terms = gathered;
    }

    const bool any_doubtful = finishing_loops<T>().means(means, contiguous_first_terms, run.count, count);
    if (!any_doubtful) return;
    for (int64_t i = 0; i < run.count; ++i) {
      const T* first = first_terms + i * run.stride;
      if (is_doubtful_mean(means[i], *first)) means[i] = corrected_mean(shape, first, means[i]);
    }
  });
}

template <class T>
void reduce_floating(Reducer reducer, const Reduction& shape, const T* in, T* out) {
  if (shape.terms == 0 && reducer == Reducer::mean) {
    std::fill_n(out, shape.outputs, std::numeric_limits<T>::quiet_NaN());
    return;
  }
  if (shape.terms <= 1) {  // Each output is the identity, or one element's term.
    fold_for<T>(reducer).each_row(in, shape.outputs, shape.terms, out);
    return;
  }

  fold_axes(reducer, shape, in, out);
  if (reducer != Reducer::mean) return;

  if (shape.outputs > 1) {
    turn_sums_into_means(shape, in, out);
  } else {
    // For a single mean, such as a loss, setting up the vector loop would cost ten times as much as the division.
    *out /= static_cast<T>(shape.terms);
    if (is_doubtful_mean(*out, *in)) *out = corrected_mean(shape, in, *out);
  }
}

// Integer reductions give the same result in any order, so one pass through the input serves all the axes.

// The work for one element, in the units of parallel.hpp.
constexpr int64_t kIntegerCost = 4;

// Combines a part of the input into the totals at `out`. The part spans `axis` and the axes after it; it has `inputs`
// elements, which go to `outputs` totals.
template <class T, class Total, class Combine>
void accumulate_from(const Reduction& shape, int axis, const T* in, int64_t inputs, Total* out, int64_t outputs,
                     Combine combine) {
  const int64_t extent = shape.dims[axis];
  const bool reduced = shape.is_reduced(axis);
  if (axis + 1 < shape.rank) {
    const int64_t inner_inputs = inputs / extent;
    const int64_t inner_outputs = reduced ? outputs : outputs / extent;
    const auto descend = [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        Total* totals = reduced ? out : out + i * inner_outputs;
        accumulate_from(shape, axis + 1, in + i * inner_inputs, inner_inputs, totals, inner_outputs, combine);
      }
    };
    // Along a reduced axis every position writes to the same totals, so only a kept axis is split among threads.
    if (reduced) {
      descend(0, extent);
    } else {
      parallel_for(extent, kIntegerCost * inner_inputs, descend);
    }
  } else if (reduced) {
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
  if (shape.terms > 0) accumulate_from(shape, /*axis=*/0, in, shape.outputs * shape.terms, out, shape.outputs, combine);
}

// Sums in a wider type, so that the sum does not wrap.
template <class T>
void integer_mean(const Reduction& shape, const T* in, T* out) {
  using Total = std::conditional_t<sizeof(T) == sizeof(int64_t), __int128_t, int64_t>;
  const Scratch<Total> sums(shape.outputs);
  accumulate(shape, in, sums.data(), Total{0}, std::plus<Total>());
  for (int64_t i = 0; i < shape.outputs; ++i) out[i] = static_cast<T>(sums[i] / std::max<int64_t>(shape.terms, 1));
}

template <class T>
void reduce_integral(Reducer reducer, const Reduction& shape, const T* in, T* out) {
  static_assert(std::is_integral_v<T> && sizeof(T) <= sizeof(uint64_t), "this type needs reductions of its own");
  using Limits = std::numeric_limits<T>;

  // Sums and products are unsigned, which wraps where signed overflow would be undefined.
  switch (reducer) {
    case Reducer::sum:
      accumulate(shape, in, out, T{0}, std::plus<uint64_t>());
      break;
    case Reducer::product:
      accumulate(shape, in, out, T{1}, std::multiplies<uint64_t>());
      break;
    case Reducer::max:
    case Reducer::any:
      accumulate(shape, in, out, Limits::lowest(), [](T a, T b) { return std::max(a, b); });
      break;
    case Reducer::min:
    case Reducer::all:
      accumulate(shape, in, out, Limits::max(), [](T a, T b) { return std::min(a, b); });
      break;
    case Reducer::mean:
      integer_mean(shape, in, out);
      break;
    case Reducer::sum_of_squares:
      throw std::invalid_argument("a sum of squares needs a floating type");
  }
}

}  // namespace

Reduction plan_reduction(std::span<const int64_t> dims, uint32_t axis_mask) {
  Reduction shape;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const int64_t extent = dims[axis];
    if (extent == 1) continue;

    const bool reduced = ((axis_mask >> axis) & 1U) != 0;
    if (reduced) {
      shape.terms *= extent;
    } else {
      shape.outputs *= extent;
    }

    if (shape.rank == 0) shape.first_is_reduced = reduced;
    const bool merges_with_previous = shape.rank > 0 && shape.is_reduced(shape.rank - 1) == reduced;
    if (merges_with_previous) {
      shape.dims[shape.rank - 1] *= extent;
    } else {
      shape.dims[shape.rank] = extent;
      ++shape.rank;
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
