// Tensors that count or mark positions: range, linspace, one_hot, repeat and eye.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "lib/ops/array/picking.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/scalars/scalar_call.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/linalg.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

// The most elements that a Shape allows.
constexpr double kMaxRangeSize = 0x1p48;

// The number of steps of `delta` from `start` to a different `limit`, rounded up. It computes with unsigned numbers,
// because the distance may exceed the largest int64.
uint64_t count_integer_steps(int64_t start, int64_t limit, int64_t delta) {
  uint64_t distance = static_cast<uint64_t>(limit) - static_cast<uint64_t>(start);
  auto step = static_cast<uint64_t>(delta);
  if (delta < 0) {
    distance = -distance;
    step = -step;
  }
  return (distance - 1) / step + 1;
}

template <class T>
int64_t range_size(T start, T limit, T delta) {
  const auto refuse = [&](std::string_view why) {
    fail("cannot count from {} to {} by {}: {}", start, limit, delta, why);
  };
  if (!std::isfinite(start) || !std::isfinite(limit) || !std::isfinite(delta)) refuse("all three must be finite");
  if (delta == 0) refuse("the step is zero");
  const bool leads_away = delta > 0 ? start > limit : start < limit;
  if (leads_away) refuse("the step leads away from the limit");
  if (start == limit) return 0;

  double size = 0;
  if constexpr (std::floating_point<T>) {
    size = std::ceil((limit - start) / delta);
  } else {
    size = static_cast<double>(count_integer_steps(start, limit, delta));
  }
  if (size > kMaxRangeSize) refuse("there would be too many elements");
  return static_cast<int64_t>(size);
}

Shape range_shape(const OpCall& call) {
  require_rank(call, 0, 0, "start");
  require_rank(call, 1, 0, "limit");
  require_rank(call, 2, 0, "delta");
  const Tensor* start = call.value(0);
  const Tensor* limit = call.value(1);
  const Tensor* delta = call.value(2);
  if (start == nullptr || limit == nullptr || delta == nullptr) return {kUnknown};
  const auto size_as = [&]<class T>() { return range_size(start->item<T>(), limit->item<T>(), delta->item<T>()); };
  if (is_integer(call.dtype(0))) return {size_as.operator()<int64_t>()};
  return {visit_floating(call.dtype(0), size_as)};
}

Kernel range_kernel(const OpCall& call) {
  return visit_dtype(call.dtype(0), [&]<class T>() -> Kernel {
    return [count = call.output_shape()[0]](Buffers buffers) {
      // Integers are computed as unsigned, where an intermediate overflow wraps around harmlessly.
      using Wide = std::conditional_t<std::integral<T>, uint64_t, double>;
      const auto start = static_cast<Wide>(*buffers.in<T>(0));
      const auto delta = static_cast<Wide>(*buffers.in<T>(2));
      for (int64_t i = 0; i < count; ++i) buffers.out<T>()[i] = static_cast<T>(start + static_cast<Wide>(i) * delta);
    };
  });
}

void range_form(ScalarCall& call) {
  const DType dtype = call.dtype(0);
  const DType wide = is_integer(dtype) ? int64 : float64;
  const Scalar start = cast(call.input(0)({}), wide);
  const Scalar delta = cast(call.input(2)({}), wide);
  call.for_each(call.output_shape(), [&](const Indices& at) {
    call.output().set(at, cast(start + cast(call.to_scalar(at[0]), wide) * delta, dtype));
  });
}

constexpr OpDef kRange = OpDef("Range")
                             .input("start", "Tidx")
                             .input("limit", "Tidx")
                             .input("delta", "Tidx")
                             .output("output", "Tidx")
                             .type("Tidx", kSigned, int32)
                             .trait(Trait::no_derivative)
                             .shape(range_shape)
                             .kernel(range_kernel)
                             .scalar_form(range_form);

// The inputs of OneHot.
enum : uint8_t { kHotIndices, kDepth, kOnValue, kOffValue };

// The position of the axis that OneHot adds.
int new_axis(const OpCall& call) { return normalize_axis(call.attr<int64_t>("axis"), call.shape(0).rank() + 1); }

Shape one_hot_shape(const OpCall& call) {
  require_rank(call, kOnValue, 0, "on_value");
  require_rank(call, kOffValue, 0, "off_value");
  const auto depth = int_input(call, kDepth, "the depth");
  if (depth && *depth < 0) fail("the depth is {}, but cannot be negative", *depth);
  const int axis = new_axis(call);
  return joined({sub_shape(call.shape(0), 0, axis), {depth.value_or(kUnknown)}, sub_shape(call.shape(0), axis)});
}

Kernel one_hot_kernel(const OpCall& call) {
  const int64_t depth = call.output_shape()[new_axis(call)];
  const int64_t inner = sub_shape(call.shape(0), new_axis(call)).num_elements();
  const Addressing addressing = {.input = kHotIndices,
                                 .dtype = call.dtype(kHotIndices),
                                 .count = call.shape(kHotIndices).num_elements(),
                                 .extents = {depth},
                                 .skip = kernels::Skip::all};
  const int64_t bytes = item_bytes(call);
  return [=](Buffers buffers) {
    const RowNumbers indices(addressing, buffers);
    kernels::fill_items(buffers.in<void>(kOffValue), bytes, addressing.count * depth, buffers.out<void>());
    for (int64_t i = 0; i < addressing.count; ++i) {
      if (indices[i] == kernels::kNoRow) continue;
      // The indices are [outer, inner], and the output is [outer, depth, inner].
      const int64_t position = (i / inner * depth + indices[i]) * inner + i % inner;
      std::memcpy(buffers.out<std::byte>() + position * bytes, buffers.in<void>(kOnValue), bytes);
    }
  };
}

void one_hot_form(ScalarCall& call) {
  const int axis = new_axis(call);
  call.for_each(call.output_shape(), [&](const Indices& at) {
    Indices of_index = at;
    of_index.erase(of_index.begin() + axis);
    const Scalar is_on = cast(call.input(kHotIndices)(of_index), int64) == call.to_scalar(at[axis]);
    call.output().set(at, where(is_on, call.input(kOnValue)({}), call.input(kOffValue)({})));
  });
}

// The gradient of `on_value` or of `off_value`: the sum of the upstream gradient wherever the output has that value.
template <int kInput>
Tensor one_hot_gradient(const Backward& b) {
  const Tensor on = scalar(kInput == kOnValue, boolean);
  const Tensor off = scalar(kInput == kOffValue, boolean);
  const Tensor has_value = execute(b.op(), {b.input(kHotIndices), b.input(kDepth), on, off}, b.attrs());
  return reduce_sum(where(has_value, b.upstream(), 0));
}

Tensors batch_one_hot(const BatchedCall& call) {
  const auto axis = call.attr<int64_t>("axis");
  const auto mark = [&](const Tensor& on, const Tensor& off) {
    return execute(call.op(), {call.input(kHotIndices), call.input(kDepth), on, off},
                   {call.is_batched(kHotIndices) ? axis_in_batch(axis) : axis});
  };
  if (!call.is_batched(kOnValue) && !call.is_batched(kOffValue)) {
    return {mark(call.input(kOnValue), call.input(kOffValue))};
  }
  const Tensor is_on = mark(scalar(true, boolean), scalar(false, boolean));
  const int rank = call.example_output_shape().rank();
  return {where(is_on, aligned_input(call, kOnValue, rank), aligned_input(call, kOffValue, rank))};
}

constexpr OpDef kOneHot = OpDef("OneHot")
                              .input("indices", "TI")
                              .input("depth", int32)
                              .input("on_value", "T")
                              .input("off_value", "T")
                              .output("output", "T")
                              .attr("axis", -1)
                              .type("T", kAnyType)
                              .type("TI", DTypes{int32, int64, uint8}, int64)
                              .shape(one_hot_shape)
                              .kernel(one_hot_kernel)
                              .scalar_form(one_hot_form)
                              .batching(batch_one_hot)
                              .gradient(kOnValue, kNothing, one_hot_gradient<kOnValue>)
                              .gradient(kOffValue, kNothing, one_hot_gradient<kOffValue>);

Shape repeated_range_shape(const OpCall& call) {
  if (call.shape(1).rank() > 1) fail("repeats must be a scalar or a vector, but has shape {}", call.shape(1));
  const auto limit = int_input(call, 0, "the limit");
  const auto repeats = call.ints(1);
  if (!limit || !repeats) return {kUnknown};
  if (*limit < 0 || (repeats->size() != 1 && std::cmp_not_equal(repeats->size(), *limit))) {
    fail("{} slices need one count, or one each, but repeats has {}", *limit, repeats->size());
  }

  int64_t total = 0;
  for (const int64_t count : *repeats) {
    if (count < 0) fail("cannot repeat a slice {} times", count);
    total = add_extents(total, count);
  }
  return {repeats->size() == 1 ? multiply_extents(total, *limit) : total};
}

Kernel repeated_range_kernel(const OpCall& call) {
  const bool has_one_count = call.shape(1).num_elements() == 1;
  return [has_one_count](Buffers buffers) {
    const int64_t limit = *buffers.in<int64_t>(0);
    const auto* counts = buffers.in<int64_t>(1);
    auto* out = buffers.out<int64_t>();
    for (int64_t i = 0; i < limit; ++i) out = std::fill_n(out, counts[has_one_count ? 0 : i], i);
  };
}

// Builds a mask whose row i starts with counts[i] true elements, and lists the row of each true element.
Tensors decompose_repeated_range(const FusedCall& call) {
  const Tensor& limit = call.input(0);
  const Tensor counts = broadcast_to(reshape(call.input(1), {-1}), expand_dims(limit, 0));
  const Tensor columns = range(maximum(reduce_max(counts), 0));
  const Tensor positions = where(columns < expand_dims(counts, -1));
  return {positions(all, 0)};
}

/// The numbers below `limit`, each as often as `repeats` says.
constexpr OpDef kRepeatedRange = OpDef("RepeatedRange")
                                     .input("limit", int64)
                                     .input("repeats", int64)
                                     .output("output", int64)
                                     .trait(Trait::no_derivative)
                                     .shape(repeated_range_shape)
                                     .kernel(repeated_range_kernel)
                                     .decomposition(decompose_repeated_range);

/// The dtype of the first operand that is a tensor. If all are numbers, the widest of their dtypes.
DType common_dtype(std::initializer_list<const Operand*> operands) {
  for (const Operand* operand : operands) {
    if (!operand->is_literal()) return operand->dtype();
  }
  for (const DType dtype : {float64, float32, int64}) {
    for (const Operand* operand : operands) {
      if (operand->dtype() == dtype) return dtype;
    }
  }
  return int32;
}

/// The value of an option that is a double, as a scalar of `dtype`. Throws if an integer dtype cannot hold it.
Tensor scalar_option(double value, DType dtype) {
  if (dtype == boolean) return scalar(value != 0, dtype);
  constexpr double kInt64Limit = 0x1p63;
  const bool is_whole = value == std::trunc(value) && std::abs(value) < kInt64Limit;
  if (is_whole && is_integer(dtype)) return scalar(static_cast<int64_t>(value), dtype);
  return scalar(value, dtype);
}

}  // namespace

OpList sequence_ops() {
  static constexpr const OpDef* kOps[] = {&kRange, &kOneHot, &kRepeatedRange};
  return kOps;
}

Tensor range(const Operand& limit, std::optional<DType> dtype) { return range(0, limit, 1, dtype); }

Tensor range(const Operand& start, const Operand& limit, const Operand& delta, std::optional<DType> dtype) {
  const DType type = dtype.value_or(common_dtype({&start, &limit, &delta}));
  const auto typed = [&](const Operand& bound) {
    const Tensor tensor = bound.tensor(type);
    return dtype && tensor.dtype() != type ? cast(tensor, type) : tensor;
  };
  return execute(kRange, {typed(start), typed(limit), typed(delta)});
}

Tensor linspace(const Operand& start, const Operand& stop, int64_t num) {
  if (num < 0) fail("linspace: cannot make {} values", num);
  DType dtype = common_dtype({&start, &stop});
  if (!is_floating(dtype) && start.is_literal() && stop.is_literal()) dtype = float32;
  if (!is_floating(dtype)) fail("linspace: the ends must be floating, not {}; use tf::cast", dtype);

  const Tensor first = start.tensor(dtype);
  const Tensor last = stop.tensor(dtype);
  const Tensor length = last - first;
  std::vector<int64_t> steps_shape(length.rank() + 1, 1);
  steps_shape[0] = num;
  // The steps are counted in integers, since float32 cannot hold every `num`.
  const Tensor steps = reshape(cast(range(num, int64), dtype), steps_shape);
  const Tensor values = first + steps * (length / std::max<int64_t>(num - 1, 1));
  // Rounding could make the last value miss `stop`.
  return num > 1 ? where(equal(steps, num - 1), last, values) : values;
}

Tensor one_hot(const Tensor& indices, const Operand& depth, const OneHotOptions& options) {
  const Tensor int32_depth = narrow_extents("OneHot: the depth", depth.tensor(int64));
  const Tensor on_value = scalar_option(options.on_value, options.dtype);
  const Tensor off_value = scalar_option(options.off_value, options.dtype);
  return execute(kOneHot, {indices, int32_depth, on_value, off_value}, {options.axis});
}

Tensor one_hot(const Tensor& indices, const Operand& depth, DType dtype) {
  return one_hot(indices, depth, {.dtype = dtype});
}

Tensor repeat(const Tensor& x, const IntList& repeats, std::optional<int64_t> axis) {
  const Tensor slices = axis ? x : reshape(x, -1);
  const int along = axis_of("repeat", axis.value_or(0), slices);
  const Tensor positions = execute(kRepeatedRange, {extent_of(slices, along), widen_indices(repeats.tensor())});
  return gather(slices, positions, along);
}

Tensor eye(int64_t num_rows, const EyeOptions& options) {
  const int64_t num_columns = options.num_columns.value_or(num_rows);
  if (num_rows < 0 || num_columns < 0) fail("eye: a matrix cannot have {} rows and {} columns", num_rows, num_columns);
  const Tensor matrix = linalg::band_part(ones({num_rows, num_columns}, options.dtype), 0, 0);
  return broadcast_to(matrix, joined({options.batch_shape, {num_rows, num_columns}}));
}

Tensor eye(int64_t num_rows, DType dtype) { return eye(num_rows, {.dtype = dtype}); }

}  // namespace tapeflow
