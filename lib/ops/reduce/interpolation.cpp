// Searching a table that is in ascending order, and interpolating in it.
#include "lib/ops/reduce/interpolation.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <limits>

#include "kernels/reduce/search.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/slicing.hpp"
#include "lib/scalars/scalar_call.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/ensure.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/interpolation.hpp"

namespace tapeflow {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// The axes of the first input before its last, along which its rows lie.
Shape rows_shape(const OpCall& call) {
  if (call.shape(0).rank() == 0) fail("the sorted sequence must have an axis, but is a scalar");
  return without_axis(call.shape(0), -1);
}

Scalar is_nan_in_any_dtype(Scalar x) { return x != x; }  // NOLINT(misc-redundant-expression)

Kernel sorted_length_kernel(const OpCall& call) {
  const int64_t rows = call.output_shape().num_elements();
  const int64_t length = call.shape(0)[-1];
  const auto allows_nan = call.attr<bool>("allows_nan");
  return visit_numeric(call.dtype(0), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      for (int64_t row = 0; row < rows; ++row) {
        buffers.out<int64_t>()[row] = kernels::sorted_length(buffers.in<T>(0) + row * length, length, allows_nan);
      }
    };
  });
}

void sorted_length_form(ScalarCall& call) {
  const int64_t length = call.shape(0)[-1];
  const auto allows_nan = call.attr<bool>("allows_nan");
  call.for_each(call.output_shape(), [&](const Indices& row) {
    const auto element = [&](const Position& i) { return call.input(0)(joined(row, {i})); };
    const Scalar whole = call.to_scalar(length);
    const auto position_if_unsorted = [&](const Indices& before) {
      const Scalar next = element(before[0] + 1);
      const Scalar ascends = element(before[0]) <= next;
      return where(allows_nan ? ascends | is_nan_in_any_dtype(next) : ascends, whole, call.to_scalar(before[0] + 1));
    };
    Scalar sorted = length > 1 ? call.reduce({length - 1}, Primitive::minimum, whole, position_if_unsorted) : whole;
    if (length > 0 && !allows_nan) sorted = where(is_nan_in_any_dtype(element(0)), whole.like(0), sorted);
    call.output().set(row, sorted);
  });
}

/// For each row, how many of its first elements are in ascending order.
constexpr OpDef kSortedLength = OpDef("SortedLength")
                                    .input("input", "T")
                                    .output("length", int64)
                                    .attr("allows_nan", true)
                                    .type("T", kNumeric)
                                    .trait(Trait::no_derivative)
                                    .trait(Trait::maps_leading_axes)
                                    .shape(rows_shape)
                                    .kernel(sorted_length_kernel)
                                    .scalar_form(sorted_length_form)
                                    .slicing(slice_before_last<1>);

// The positions of the inputs of SearchSorted, after the table at 0.
constexpr int kSoughtValues = 1;
constexpr int kSortedLengths = 2;

Shape search_shape(const OpCall& call) {
  const Shape rows = rows_shape(call);
  const Shape& values = call.shape(kSoughtValues);
  const Shape batch = merge_shapes(rows, sub_shape(values, 0, rows.rank()), "the batch shapes of sequences and values");
  require_room_for_positions(call.shape(0).dim(-1), call.attr<DType>("out_type"));
  return joined({batch, sub_shape(values, rows.rank())});
}

/// Throws the error for a row that is out of order.
struct DisorderRefusal {
  explicit DisorderRefusal(const OpCall& call)
      : is_for_interp(call.attr<std::string>("caller") == "interp"), has_rows(call.shape(kSortedLengths).rank() > 0) {}

  [[noreturn]] void operator()(int64_t position, int64_t row) const {
    const std::string element = has_rows ? fmt::format("{} of row {}", position, row) : std::to_string(position);
    if (is_for_interp) {
      fail("interp needs xp in ascending order, but element {} is NaN or below the one before it", element);
    }
    fail("searchsorted needs a sequence in ascending order, but element {} sorts below the one before it", element);
  }

  bool is_for_interp;
  bool has_rows;
};

kernels::Search search_of(const OpCall& call) {
  const int64_t rows = rows_shape(call).num_elements();
  return {.rows = rows,
          .length = call.shape(0)[-1],
          .values = call.output_shape().num_elements() / rows,
          .after_equal = call.attr<std::string>("side") == "right"};
}

Kernel search_kernel(const OpCall& call) {
  const kernels::Search search = search_of(call);
  const int64_t checked_rows = call.shape(kSortedLengths).num_elements();
  const DisorderRefusal refuse(call);
  const bool wide = call.output_dtype() == int64;  // The signature allows only int32 and int64.
  return visit_numeric(call.dtype(0), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      for (int64_t row = 0; row < checked_rows; ++row) {
        const int64_t sorted = buffers.in<int64_t>(kSortedLengths)[row];
        if (sorted != search.length) refuse(sorted, row);
      }
      const kernels::IndexOutput positions = {.data = buffers.out<void>(), .wide = wide};
      kernels::search_sorted(search, buffers.in<T>(0), buffers.in<T>(kSoughtValues), positions);
    };
  });
}

// The steps of the kernel's search, unrolled.
void search_form(ScalarCall& call) {
  const kernels::Search search = search_of(call);
  const Elements sorted_lengths = call.input(kSortedLengths).flat();
  call.for_each(sorted_lengths.shape(), [&](const Indices& row) {
    const Scalar sorted = sorted_lengths(row);
    call.require(sorted == call.to_scalar(search.length), call.to_position(sorted), row[0], DisorderRefusal(call));
  });

  const Elements table = call.input(0).as({search.rows, search.length});
  const Elements values = call.input(kSoughtValues).as({search.rows, search.values});
  call.for_each(values.shape(), [&](const Indices& at) {
    const Scalar value = values(at);
    const Scalar value_is_nan = is_nan_in_any_dtype(value);
    const auto is_before = [&](Scalar element) {
      if (search.after_equal) return element <= value;
      return is_floating(value.dtype()) ? (element < value) | (value_is_nan & ~is_nan(element)) : element < value;
    };

    Scalar count = call.constant(0, int64);
    for (int64_t length = search.length; length > 0; length /= 2) {
      const int64_t half = (length + 1) / 2;
      const Scalar element = table({at[0], call.to_position(count) + (half - 1)});
      count = where(is_before(element), count + call.to_scalar(half), count);
    }
    if (search.after_equal) count = where(value_is_nan, call.to_scalar(search.length), count);
    call.output().as(values.shape()).set(at, cast(count, call.output_dtype()));
  });
}

Tensors batch_search(const BatchedCall& call) {
  const Tensor values = call.batched_input(kSoughtValues);
  const Tensor& sorted_lengths = call.input(kSortedLengths);
  if (call.is_batched(0)) return run_on(call, {call.input(0), values, sorted_lengths});

  // All examples search one table, so the batch becomes one of the axes of the values for a row.
  const int row_axes = call.input(0).rank() - 1;
  const Tensor positions = run_on(call, {call.input(0), with_axis_moved(values, 0, row_axes), sorted_lengths})[0];
  return {with_axis_moved(positions, row_axes, 0)};
}

Slicings slice_search(const OpCall& call) {
  Slicings slicings;
  for (int axis = 0; axis < call.shape(kSoughtValues).rank(); ++axis) {
    const bool cuts_table = axis < call.shape(0).rank() - 1;
    slicings.ways.push_back(cuts_table ? along_axis(call, axis, {0, kSoughtValues})
                                       : along_axis(call, axis, {kSoughtValues}));
  }
  return slicings;
}

/// From a table of [batch..., n] and values of [batch..., any...], the insertion point of each value. It throws unless
/// all of `sorted_lengths`, which come from SortedLength, are n.
constexpr OpDef kSearchSorted = OpDef("SearchSorted")
                                    .input("sorted_inputs", "T")
                                    .input("values", "T")
                                    .input("sorted_lengths", int64)
                                    .output("output", "out_type")
                                    .attr("side", "left")
                                    .one_of("left|right")
                                    .attr("caller", "searchsorted")
                                    .one_of("searchsorted|interp")
                                    .type("T", kNumeric)
                                    .type("out_type", kIndex, int32)
                                    .trait(Trait::no_derivative)
                                    .shape(search_shape)
                                    .kernel(search_kernel)
                                    .scalar_form(search_form)
                                    .batching(batch_search)
                                    .slicing(slice_search);

/// Runs SortedLength. Eager code often searches one long table again and again, so the last few that were found in
/// order are not read again. An id stands for the values, since a tensor that is overwritten gets a new one.
Tensor sorted_lengths_of(const Tensor& table, bool allows_nan) {
  constexpr int64_t kShortestRemembered = 256;
  const TensorImpl& head = impl(table);
  const bool may_be_remembered = this_context.tracer == nullptr && !head.symbolic && head.role == Role::value &&
                                 storage_of(table).owns_data && table.rank() == 1 && head.size >= kShortestRemembered;
  if (!may_be_remembered) return execute(kSortedLength, {table}, {allows_nan});

  // All threads share the list, since the library has no thread-local storage to spare. No tensor has the id 0.
  static constinit std::array<std::atomic<uint64_t>, 64> remembered = {};
  static constinit std::atomic<size_t> num_added = 0;
  const uint64_t key = 2 * head.id + (allows_nan ? 1 : 0);
  const auto is_key = [&](const std::atomic<uint64_t>& entry) { return entry.load(std::memory_order_relaxed) == key; };
  if (std::ranges::any_of(remembered, is_key)) return scalar(head.size, int64);

  Tensor length = execute(kSortedLength, {table}, {allows_nan});
  if (length.item<int64_t>() == head.size) remembered[num_added++ % remembered.size()] = key;
  return length;
}

// The inputs of InterpolateSegment: a place, and the two ends of a segment, in either order.
enum : uint8_t { kX, kNearX, kNearY, kFarX, kFarY, kNumSegmentInputs };

Shape segment_shape(const OpCall& call) {
  Shape shape = call.shape(kX);
  for (int input = 1; input < kNumSegmentInputs; ++input) shape = merge_shapes(shape, call.shape(input));
  return shape;
}

// So that one formula serves the kernel, the scalar form and the decomposition.
double where(bool condition, double chosen, double otherwise) { return condition ? chosen : otherwise; }
bool is_nan(double x) { return std::isnan(x); }

/// NumPy's formula. Where an infinity makes the line from one end NaN, it starts from the other.
template <class Number>
Number on_segment(Number x, Number near_x, Number near_y, Number far_x, Number far_y) {
  const Number slope = (far_y - near_y) / (far_x - near_x);
  const Number from_near = slope * (x - near_x) + near_y;
  const Number from_far = slope * (x - far_x) + far_y;
  const Number fallback = where(is_nan(from_far) & (near_y == far_y), near_y, from_far);
  const Number inside = where(is_nan(from_near), fallback, from_near);
  const auto is_inside = ((near_x < x) & (x <= far_x)) | ((far_x <= x) & (x < near_x));
  return where(is_inside, inside, where(is_nan(x), x, near_y));
}

Kernel segment_kernel(const OpCall& call) {
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [count = call.output_shape().num_elements()](Buffers buffers) {
      kernels::parallel_for(count, /*cost=*/24, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          const auto at = [&](int input) -> double { return buffers.in<T>(input)[i]; };
          buffers.out<T>()[i] = static_cast<T>(on_segment(at(kX), at(kNearX), at(kNearY), at(kFarX), at(kFarY)));
        }
      });
    };
  });
}

void segment_form(ScalarCall& call) {
  map_elements(call, [&](const Scalars& numbers) {
    const auto at = [&](int input) { return cast(numbers[input], float64); };
    return cast(on_segment(at(kX), at(kNearX), at(kNearY), at(kFarX), at(kFarY)), call.output_dtype());
  });
}

Tensors decompose_segment(const FusedCall& call) {
  const auto at = [&](int input) { return cast(call.input(input), float64); };
  return {cast(on_segment(at(kX), at(kNearX), at(kNearY), at(kFarX), at(kFarY)), call.output_dtype())};
}

// Each `where` keeps an infinity or a NaN from an input that the result does not depend on.
void segment_gradients(Backward& b) {
  const auto input = [&](int position) { return cast(b.input(position), float64); };
  const auto set = [&](int position, const Tensor& wide) { b.set(position, cast(wide, b.input_dtype(position))); };
  const Tensor upstream = cast(b.upstream(), float64);
  const Tensor x = input(kX);
  const Tensor near_x = input(kNearX);
  const Tensor near_y = input(kNearY);
  const Tensor far_x = input(kFarX);
  const Tensor far_y = input(kFarY);

  const Tensor width = far_x - near_x;
  const Tensor is_inside = (minimum(near_x, far_x) <= x) & (x <= maximum(near_x, far_x));
  const Tensor has_slope = is_inside & is_finite(width) & (width != 0);
  const Tensor rise = where(is_inf(near_y) & (near_y == far_y), 0, far_y - near_y);
  const Tensor slope = where(has_slope, rise / width, 0);
  if (b.needs(kX)) set(kX, where(has_slope | is_nan(x), upstream * where(is_nan(x), x, slope), 0));
  if (!b.needs(kNearX) && !b.needs(kNearY) && !b.needs(kFarX) && !b.needs(kFarY)) return;

  // A segment of infinite width has the value of its finite end, if it has one.
  const Tensor is_past_infinite_end = is_inside & is_inf(near_x) & (x != near_x);
  const Tensor share_if_flat = where(is_past_infinite_end & is_inf(far_x), kNan, cast(is_past_infinite_end, float64));
  const Tensor far_share = where(has_slope, (x - near_x) / width, share_if_flat);
  const Tensor to_near = where(is_nan(x), 0, upstream * (1 - far_share));
  const Tensor to_far = where(is_inside, upstream * far_share, 0);
  if (b.needs(kNearY)) set(kNearY, to_near);
  if (b.needs(kFarY)) set(kFarY, to_far);
  if (b.needs(kNearX)) set(kNearX, where(has_slope, -to_near * slope, 0));
  if (b.needs(kFarX)) set(kFarX, where(has_slope & (is_finite(slope) | (x != near_x)), -to_far * slope, 0));
}

/// The value at `x` of the segment between two points, and `near_y` beyond its ends. It is computed in float64.
constexpr OpDef kInterpolateSegment = OpDef("InterpolateSegment")
                                          .input("x", "T")
                                          .input("near_x", "T")
                                          .input("near_y", "T")
                                          .input("far_x", "T")
                                          .input("far_y", "T")
                                          .output("y", "T")
                                          .type("T", kFloating)
                                          .trait(Trait::elementwise)
                                          .trait(Trait::maps_leading_axes)
                                          .shape(segment_shape)
                                          .kernel(segment_kernel)
                                          .scalar_form(segment_form)
                                          .decomposition(decompose_segment)
                                          .slicing(slice_by_broadcasting)
                                          .gradients(kInputs, segment_gradients);

/// The operand, which `function` calls `name`, in the dtype of its table.
Tensor in_dtype_of_table(std::string_view function, std::string_view name, const Operand& operand, DType dtype) {
  if (!operand.is_literal() && operand.dtype() != dtype) {
    fail("{}: {} is {}, but the table is {}; use tf::cast", function, name, describe(operand.tensor()), dtype);
  }
  try {
    return operand.tensor(dtype);
  } catch (const Error& error) {
    fail_in(function, error);
  }
}

/// The length of a valid table. If the shapes do not tell, the check lies on the path of that length. On the path of
/// `fp` it would copy the table, and make its gradient dense.
Tensor checked_length(const Tensor& xp, const Tensor& fp) {
  require_floating("interp", xp);
  if (xp.rank() != 1 || fp.dtype() != xp.dtype() || !fp.shape().is_compatible_with(xp.shape())) {
    fail("interp: xp and fp must be vectors of one length and dtype, but are {} and {}", describe(xp), describe(fp));
  }
  if (xp.shape().dim(0) == 0) fail("interp: xp and fp are empty, and must have at least one point");

  Tensor length = extent_of(xp, 0);
  if (xp.shape().is_fully_defined() && fp.shape().is_fully_defined()) return length;
  const Tensor length_of_fp = extent_of(fp, 0);
  return ensure(length, (length == length_of_fp) & (length > 0),
                "interp: xp and fp must have one length and not be empty, but have {} and {} elements",
                {length, length_of_fp});
}

/// `y`, with the option called `name` in its place where `is_outside`.
Tensor with_outside_value(const Tensor& y, const Tensor& is_outside, std::string_view name, const Operand& option) {
  const Tensor value = in_dtype_of_table("interp", name, option, y.dtype());
  require_broadcast(value.shape(), y.shape(), fmt::format("interp: the shape of {}", name));
  return where(is_outside, value, y);
}

}  // namespace

bool checks_order_of_table(const OpDef& op) { return &op == &kSortedLength; }

bool searches_table(const OpDef& op) { return &op == &kSearchSorted; }

OpList interpolation_ops() {
  static constexpr const OpDef* kOps[] = {&kSortedLength, &kSearchSorted, &kInterpolateSegment};
  return kOps;
}

Tensor searchsorted(const Tensor& sorted_sequence, const Operand& values, const SearchSortedOptions& options) {
  const Tensor sought = in_dtype_of_table("searchsorted", "values", values, sorted_sequence.dtype());
  if (sorted_sequence.rank() != 1 && (sorted_sequence.rank() == 0 || sought.rank() != sorted_sequence.rank())) {
    fail("searchsorted: the sequence {} must be a vector, or have the shape [batch..., n] for the values {}",
         sorted_sequence.shape(), sought.shape());
  }
  const Tensor sorted_lengths = sorted_lengths_of(sorted_sequence, /*allows_nan=*/true);
  const char* side = options.side == Side::left ? "left" : "right";
  return execute(kSearchSorted, {sorted_sequence, sought, sorted_lengths}, {side, "searchsorted", options.out_type});
}

Tensor interp(const Operand& x, const Tensor& xp, const Tensor& fp, const InterpOptions& options) {
  const Tensor count = checked_length(xp, fp);
  Tensor at = in_dtype_of_table("interp", "x", x, xp.dtype());
  // With one knot, NumPy gives its value even for NaN.
  if (xp.shape().dim(0) <= 1) at = where(is_nan(at) & (count == 1), stop_gradient(gather(xp, count - 1)), at);

  // The segment runs from the last knot that is not above x to the next. From the last knot of all, it runs back.
  const Tensor sorted_length = sorted_lengths_of(xp, /*allows_nan=*/false);
  const Tensor knots_so_far = execute(kSearchSorted, {xp, at, sorted_length}, {"right", "interp", int64});
  const Tensor near = maximum(knots_so_far - 1, 0);
  const Tensor next = near + 1;
  const Tensor far = where(next < count, next, maximum(count - 2, 0));
  const Tensor near_x = gather(xp, near);
  const Tensor far_x = gather(xp, far);

  Tensor y = execute(kInterpolateSegment, {at, near_x, gather(fp, near), far_x, gather(fp, far)});
  if (options.left) y = with_outside_value(y, at < near_x, "left", *options.left);
  if (options.right) y = with_outside_value(y, at > maximum(near_x, far_x), "right", *options.right);
  return y;
}

}  // namespace tapeflow
