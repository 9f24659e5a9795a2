#include "lib/trace/control/loop/segments.hpp"

#include <optional>

#include "lib/dispatch/context.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/folding.hpp"
#include "lib/trace/control/branch/recomputed_call.hpp"
#include "lib/trace/control/rounding.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"

namespace tapeflow {
namespace {

/// int64 scalars, which are concrete if the count is known. The whole segments come first, and then the rest.
struct Segments {
  explicit Segments(const Tensor& count) {
    std::optional<IsolatedScope> eagerly;
    Tensor iterations = count;
    if (known_value(count) != nullptr) {
      iterations = scalar(fixed_ints(count)[0], int64);
      eagerly.emplace();
    }
    total = maximum(iterations, 0);
    length = maximum(cast(sqrt(cast(total, float64)), int64), 1);
    number = floordiv(total, length);
    in_whole_segments = number * length;
    rest = total - in_whole_segments;
  }

  Tensor total;
  Tensor length;
  Tensor number;
  Tensor in_whole_segments;
  Tensor rest;
};

/// `count` slices of a sequence, from `first` on.
Tensor rows_of(const Tensor& sequence, const Tensor& first, const Tensor& count) {
  const Tensor begin = dims_after(first, IntList(std::vector<int64_t>(sequence.rank() - 1, 0)).tensor());
  const Tensor part = slice(sequence, begin, dims_after(count, dims_between(sequence, 1)));
  return with_known_shape(part, joined({Shape{known_extent(count)}, sub_shape(sequence.shape(), 1)}));
}

LoopResult run_whole_segments(const LoopCall& call, const Segments& segments, const Tensors& carries) {
  LoopCall outer{.caller = call.caller, .count = segments.number, .carries = carries, .reverse = call.reverse};
  for (const Tensor& sequence : call.sequences) {
    const Tensor part = rows_of(sequence, scalar(0, int64), segments.in_whole_segments);
    outer.sequences.push_back(split_axis(part, 0, {segments.number, segments.length}));
  }
  outer.body = [&](const Tensors& parameters) {
    LoopCall inner = call;
    inner.count = segments.length;
    inner.carries.assign(parameters.begin(), parameters.begin() + std::ssize(carries));
    inner.sequences.assign(parameters.begin() + std::ssize(carries), parameters.end());
    const TraceResult segment = trace_body({}, [&](const Tensors&) {
      const LoopResult result = run_plain_loop(inner);
      return joined(result.carries, result.stacks);
    });
    // The outer loop would save all of a segment whose path rounding can change, which would undo the recomputation.
    if (!path_depends_on_own_rounding(*segment.function)) return segment.function->call(segment.captures);
    return call_to_recompute(segment.function, segment.captures);
  };

  LoopResult result = run_plain_loop(outer);
  for (Tensor& stack : result.stacks) stack = merge_axes(stack, 0, 2);
  return result;
}

LoopResult run_rest(const LoopCall& call, const Segments& segments, const Tensors& carries) {
  LoopCall rest = call;
  rest.count = segments.rest;
  rest.carries = carries;
  for (Tensor& sequence : rest.sequences) sequence = rows_of(sequence, segments.in_whole_segments, segments.rest);
  return run_plain_loop(rest);
}

/// Joins the stacks of the whole segments and of the rest. If the rest has no iterations, its stack has 0 for each
/// extent that depends on data, and must take those extents from the other.
Tensor joined_stack(const Tensor& whole, Tensor rest, const Segments& segments) {
  if (known_extent(segments.rest) == 0) return whole;
  if (segments.rest.is_symbolic() && !sub_shape(rest.shape(), 1).is_fully_defined()) {
    const Tensor dims = where(segments.rest > 0, dims_of(rest), dims_after(segments.rest, dims_between(whole, 1)));
    rest = with_known_shape(reshape(rest, dims), rest.shape());
  }
  return concat({whole, rest}, 0);
}

}  // namespace

LoopResult run_in_segments(const LoopCall& call) {
  const Segments segments(call.count);
  LoopResult whole;
  LoopResult rest;
  if (call.reverse) {
    rest = run_rest(call, segments, call.carries);
    whole = run_whole_segments(call, segments, rest.carries);
  } else {
    whole = run_whole_segments(call, segments, call.carries);
    rest = run_rest(call, segments, whole.carries);
  }

  LoopResult result{.iterations = segments.total, .carries = call.reverse ? whole.carries : rest.carries, .stacks = {}};
  for (size_t i = 0; i < whole.stacks.size(); ++i) {
    result.stacks.push_back(joined_stack(whole.stacks[i], rest.stacks[i], segments));
  }
  return result;
}

}  // namespace tapeflow
