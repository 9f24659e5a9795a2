// Finding the largest values, and sorting.
#include "tapeflow/order.hpp"

#include "lib/ops/reduce/reduction.hpp"
#include "lib/ops/reduce/reduction_forms.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/slicing.hpp"
#include "lib/scalars/scalar_call.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/cumulative.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

Shape arg_shape(const OpCall& call) {
  const Shape& input = call.shape(0);
  const auto axis = axis_input(call, 1);
  if (!axis) return unknown_shape(without_axis(input, 0).rank());
  if (input.dim(*axis) == 0) fail("axis {} of {} is empty, so it has no largest or smallest value", *axis, input);
  require_room_for_positions(input.dim(*axis), call.attr<DType>("output_type"));
  return without_axis(input, *axis);
}

enum class Extreme : uint8_t { smallest, largest };

template <Extreme kExtreme>
Kernel arg_kernel(const OpCall& call) {
  constexpr bool kLargest = kExtreme == Extreme::largest;
  const kernels::AroundAxis shape = around_axis(call.shape(0), *axis_input(call, 1));
  const bool wide = call.output_dtype() == int64;  // The signature allows only int32 and int64.
  return visit_dtype(call.dtype(0), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      kernels::find_extreme(shape, kLargest, buffers.in<T>(0), {.data = buffers.out<void>(), .wide = wide});
    };
  });
}

// The first NaN wins, or else the first of the extreme values.
template <Extreme kExtreme>
void arg_form(ScalarCall& call) {
  const kernels::AroundAxis shape = around_axis(call.shape(0), *axis_input(call, 1));
  const Elements input = call.input(0).as({shape.outer, shape.extent, shape.inner});
  const Elements output = call.output().as({shape.outer, shape.inner});
  const DType dtype = input.dtype() == boolean ? uint8 : input.dtype();

  call.for_each(output.shape(), [&](const Indices& at) {
    const auto along_axis = [&](const Indices& i) { return cast(input({at[0], i[0], at[1]}), dtype); };
    const Terms terms{call, dtype, {shape.extent}, along_axis};
    const Scalar extreme = kExtreme == Extreme::largest ? largest_of_terms(terms) : smallest_of_terms(terms);

    // The search goes backwards from the last position, which is the answer if no earlier one matches.
    const auto prefer_earlier = [&](Scalar found, const Position& steps) {
      const Position position = shape.extent - 2 - steps;
      const Scalar term = terms.at({position});
      const Scalar matches = is_floating(term.dtype()) ? (term == extreme) | is_nan(term) : term == extreme;
      return where(matches, cast(call.to_scalar(position), output.dtype()), found);
    };
    const Scalar last = cast(call.to_scalar(shape.extent - 1), output.dtype());
    output.set(at, call.fold(shape.extent - 1, last, prefer_earlier));
  });
}

constexpr OpDef arg_op(std::string_view name) {
  return OpDef(name)
      .input("input", "T")
      .input("dimension", "Tidx")
      .output("output", "output_type")
      .type("T", kAnyType)
      .type("Tidx", kIndex, int32)
      .type("output_type", kIndex, int64)
      .trait(Trait::no_derivative)
      .shape(arg_shape)
      .batching(batch_with_axes_at<1>)
      .slicing(slice_along_kept_axes);
}

constexpr OpDef kArgMax = arg_op("ArgMax").kernel(arg_kernel<Extreme::largest>).scalar_form(arg_form<Extreme::largest>);
constexpr OpDef kArgMin =
    arg_op("ArgMin").kernel(arg_kernel<Extreme::smallest>).scalar_form(arg_form<Extreme::smallest>);

// The outputs of TopKV2 and Sort.
enum : uint8_t { kValues, kIndices };

Shapes sorted_shapes(const OpCall& call) {
  const Shape& input = call.shape(0);
  if (input.rank() == 0) fail("the input must have an axis to sort along, but is a scalar");
  require_room_for_positions(input.dim(-1), call.attr<DType>("index_type"));
  return {input, input};
}

Shapes top_k_shapes(const OpCall& call) {
  Shape result = sorted_shapes(call).front();
  const auto k = int_input(call, 1, "k");
  const int64_t length = result.dim(-1);
  const bool exceeds_length = k && length != kUnknown && *k > length;
  if (exceeds_length || (k && *k < 0)) {
    fail("k is {}, but must be from 0 to the last extent of {}", *k, result);
  }
  result.set(-1, k.value_or(Shape::kUnknown));
  return {result, result};
}

// Writes the first values of each sorted row, as many as the output has room for, and their positions.
Kernel selection_kernel(const OpCall& call, Direction direction) {
  const kernels::AroundAxis shape = around_axis(call.shape(0), -1);
  const kernels::Selection selection = {.rows = shape.outer,
                                        .columns = shape.extent,
                                        .count = call.output_shape()[-1],
                                        .largest = direction == Direction::descending};
  const bool wide = call.output_dtype(kIndices) == int64;  // The signature allows only int32 and int64.
  return visit_numeric(call.dtype(0), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      const kernels::IndexOutput indices = {.data = buffers.out<void>(kIndices), .wide = wide};
      kernels::select_sorted(selection, buffers.in<T>(0), buffers.out<T>(kValues), indices);
    };
  });
}

// Scatters each upstream gradient back to the position that its value came from, with both tensors flattened.
Tensor selection_gradient(const Backward& b) {
  const Tensor dims = b.input_dims(0);
  const Tensor& indices = b.output(kIndices);
  const Tensor columns = reshape(cast(indices, int64), {-1});
  // A cumulative sum of ones gives each output its flat index, even if a graph does not know how many there are.
  const Tensor rows = floordiv(cumsum(ones_like(columns), 0, {.exclusive = true}), extent_of(indices, -1));
  const Tensor positions = rows * dims(-1) + columns;
  return reshape(unsorted_segment_sum(reshape(b.upstream(), {-1}), positions, reduce_prod(dims)), dims);
}

Kernel top_k_kernel(const OpCall& call) { return selection_kernel(call, Direction::descending); }

// The results are always in order, even when `sorted` is false.
constexpr OpDef kTopK = OpDef("TopKV2")
                            .input("input", "T")
                            .input("k", "Tk")
                            .output("values", "T")
                            .output("indices", "index_type")
                            .attr("sorted", true)
                            .type("T", kNumeric)
                            .type("Tk", kIndex, int32)
                            .type("index_type", kIndex, int32)
                            .shapes(top_k_shapes)
                            .kernel(top_k_kernel)
                            .batching(batch_unchanged)
                            .gradient(0, kOutputs, selection_gradient);

Kernel sort_kernel(const OpCall& call) {
  return selection_kernel(call, call.attr<bool>("descending") ? Direction::descending : Direction::ascending);
}

// The positions of each row's values from the largest to the smallest. Equal values keep their order.
Tensor descending_order(const Tensor& x, const Tensor& length) {
  return execute_all(kTopK, {x, length}, {/*sorted=*/true, int32})[kIndices];
}

// The descending order, reversed. Reversing the rows beforehand as well keeps equal values in their order. Sorting -x
// instead would put NaN first rather than last.
Tensor ascending_order(const Tensor& x, const Tensor& length) {
  const Tensor counted_from_end = reverse(descending_order(reverse(x, -1), length), -1);
  return length - 1 - counted_from_end;
}

Tensors decompose_sort(const FusedCall& call) {
  const Tensor& x = call.input(0);
  const Tensor length = shape(x)(-1);
  const Tensor order = call.attr<bool>("descending") ? descending_order(x, length) : ascending_order(x, length);
  return {gather(x, order, {.batch_dims = x.rank() - 1}), cast(order, call.output_dtype(kIndices))};
}

constexpr OpDef kSort = OpDef("Sort")
                            .input("input", "T")
                            .output("values", "T")
                            .output("indices", "index_type")
                            .attr("descending", false)
                            .type("T", kNumeric)
                            .type("index_type", kIndex, int32)
                            .trait(Trait::maps_leading_axes)
                            .slicing(slice_before_last<1>)
                            .shapes(sorted_shapes)
                            .kernel(sort_kernel)
                            .gradient(0, kOutputs, selection_gradient)
                            .decomposition(decompose_sort);

// One output of Sort, along any axis.
Tensor sort_output(int output, const Tensor& x, int64_t axis, Direction direction) {
  const Tensors sorted =
      execute_all(kSort, {swap_with_last(kSort, x, axis)}, {direction == Direction::descending, int32});
  return swap_with_last(kSort, sorted[output], axis);
}

}  // namespace

OpList order_ops() {
  static constexpr const OpDef* kOps[] = {&kArgMax, &kArgMin, &kTopK, &kSort};
  return kOps;
}

Tensor argmax(const Tensor& x, int64_t axis, const ArgOptions& options) {
  return execute(kArgMax, {x, scalar(axis, int64)}, {options.output_type});
}

Tensor argmin(const Tensor& x, int64_t axis, const ArgOptions& options) {
  return execute(kArgMin, {x, scalar(axis, int64)}, {options.output_type});
}

TopK top_k(const Tensor& x, int64_t k) {
  const Tensors found = execute_all(kTopK, {x, scalar(k, int64)}, {/*sorted=*/true, int32});
  return {.values = found[kValues], .indices = found[kIndices]};
}

Tensor sort(const Tensor& x, int64_t axis, Direction direction) { return sort_output(kValues, x, axis, direction); }

Tensor argsort(const Tensor& x, int64_t axis, Direction direction) { return sort_output(kIndices, x, axis, direction); }

}  // namespace tapeflow
