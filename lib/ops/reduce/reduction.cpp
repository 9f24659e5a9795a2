// Reductions over axes.
#include "tapeflow/reduction.hpp"

#include <algorithm>
#include <numeric>

#include "lib/ops/reduce/reduction.hpp"
#include "lib/ops/reduce/reduction_forms.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/op.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/cumulative.hpp"
#include "tapeflow/math.hpp"

namespace tapeflow {
namespace {

static_assert(kernels::kMaxReductionRank >= Shape::kMaxRank);

bool has_axis(uint32_t axis_mask, int axis) { return (axis_mask >> axis & 1U) != 0; }

}  // namespace

Shape reduced_shape(const OpCall& call) {
  const Shape& input = call.shape(0);
  const bool keep_dims = call.attr<bool>("keep_dims");
  if (call.shape(1).rank() > 1) fail("the axes must be a scalar or a vector, but have shape {}", call.shape(1));

  const auto axes = call.ints(1);
  if (!axes) {  // A graph that does not know the axes yet still knows how many there are.
    const int64_t rank = keep_dims ? input.rank() : input.rank() - call.shape(1).num_elements();
    if (rank < 0) fail("cannot reduce {} axes of {}", call.shape(1).num_elements(), input);
    return unknown_shape(rank);
  }

  const uint32_t mask = axis_mask(*axes, input);
  Shape result;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (!has_axis(mask, axis)) {
      result.push_back(input.dim(axis));
    } else if (keep_dims) {
      result.push_back(1);
    }
  }
  return result;
}

kernels::Reduction reduction_of(const OpCall& call) {
  return kernels::plan_reduction(call.shape(0).dims(), axis_mask(*call.ints(1), call.shape(0)));
}

Slicings slice_along_kept_axes(const OpCall& call) {
  return slice_reduction(call, axis_mask(*call.ints(1), call.shape(0)), /*is_sum=*/false);
}

Tensor with_reduced_axes(const Backward& b, Tensor reduced) {
  if (b.attr<bool>("keep_dims") || reduced.rank() == 0) return reduced;
  const uint32_t mask = axis_mask(b.ints(1), b.input_shape(0));
  for (int axis = 0; axis < b.input_shape(0).rank(); ++axis) {
    if (has_axis(mask, axis)) reduced = expand_dims(reduced, axis);
  }
  return reduced;
}

Tensor upstream_per_term(const Backward& b) {
  // Both divisors are kept at 1 or more, since either tensor may be empty.
  const Tensor& upstream = b.upstream();
  if (b.input_shape(0).is_fully_defined() && upstream.shape().is_fully_defined()) {
    const int64_t terms = b.input_shape(0).num_elements() / std::max<int64_t>(upstream.size(), 1);
    return upstream / std::max<int64_t>(terms, 1);
  }
  const Tensor terms = floordiv(reduce_prod(b.input_dims(0)), maximum(size(upstream, int64), 1));
  return upstream / cast(maximum(terms, 1), upstream.dtype());
}

namespace {

template <kernels::Reducer kReducer>
Kernel reduction_kernel(const OpCall& call) {
  const kernels::Reduction plan = reduction_of(call);
  return visit_dtype(call.dtype(0), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) { kernels::reduce(kReducer, plan, buffers.in<T>(0), buffers.out<T>()); };
  });
}

template <Scalar (*reduce)(const Terms&)>
void form_of(ScalarCall& call) {
  reduction_form(call, reduce);
}

constexpr OpDef reduction_op(std::string_view name, Kernel (*kernel)(const OpCall&)) {
  return with_axes(OpDef(name).input("input", "T").output("output", "T").type("T", kNumeric), kernel);
}

Tensor broadcast_to_input(const Backward& b, const Tensor& reduced) {
  return broadcast_to(with_reduced_axes(b, reduced), b.input_dims(0));
}

Tensor sum_gradient(const Backward& b) { return broadcast_to_input(b, b.upstream()); }

Slicings slice_sum(const OpCall& call) {
  return slice_reduction(call, axis_mask(*call.ints(1), call.shape(0)), /*is_sum=*/true);
}

constexpr OpDef kSum = reduction_op("Sum", reduction_kernel<kernels::Reducer::sum>)
                           .scalar_form(form_of<sum_of_terms>)
                           .slicing(slice_sum)
                           .gradient(0, kNothing, sum_gradient);

Tensor mean_gradient(const Backward& b) { return broadcast_to_input(b, upstream_per_term(b)); }

constexpr OpDef kMean = reduction_op("Mean", reduction_kernel<kernels::Reducer::mean>)
                            .scalar_form(form_of<mean_of_terms>)
                            .gradient(0, kNothing, mean_gradient);

// The derivative for an element is the product of all the others. Along one axis at a time, that is the product of
// those before it times the product of those after it. The shortcut of dividing the whole product by the element would
// give NaN where the element is zero.
Tensor product_gradient(const Backward& b) {
  Tensor gradient = with_reduced_axes(b, b.upstream());
  Tensor factors = b.input(0);
  for (const int64_t axis : b.ints(1)) {
    gradient *=
        cumprod(factors, axis, {.exclusive = true}) * cumprod(factors, axis, {.exclusive = true, .reverse = true});
    factors = reduce_prod(factors, axis, {.keepdims = true});
  }
  return gradient;
}

constexpr OpDef kProd = reduction_op("Prod", reduction_kernel<kernels::Reducer::product>)
                            .scalar_form(form_of<product_of_terms>)
                            .gradient(0, kInput0, product_gradient);

// Elements that tie share the gradient equally.
Tensor extreme_gradient(const Backward& b) {
  const Tensor chosen = cast(equal(b.input(0), with_reduced_axes(b, b.output())), b.input_dtype(0));
  return chosen / reduce_sum(chosen, b.input(1), {.keepdims = true}) * with_reduced_axes(b, b.upstream());
}

constexpr OpDef kMax = reduction_op("Max", reduction_kernel<kernels::Reducer::max>)
                           .scalar_form(form_of<largest_of_terms>)
                           .gradient(0, kInput0 | kOutputs, extreme_gradient);
constexpr OpDef kMin = reduction_op("Min", reduction_kernel<kernels::Reducer::min>)
                           .scalar_form(form_of<smallest_of_terms>)
                           .gradient(0, kInput0 | kOutputs, extreme_gradient);

constexpr OpDef logical_reduction_op(std::string_view name, Kernel (*kernel)(const OpCall&)) {
  return with_axes(OpDef(name).input("input", boolean).output("output", boolean), kernel).trait(Trait::no_derivative);
}

constexpr OpDef kAll =
    logical_reduction_op("All", reduction_kernel<kernels::Reducer::all>).scalar_form(form_of<all_of_terms>);
constexpr OpDef kAny =
    logical_reduction_op("Any", reduction_kernel<kernels::Reducer::any>).scalar_form(form_of<any_of_terms>);

Tensor reduce(const OpDef& op, const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return execute(op, {x, axes.tensor(x.rank())}, {options.keepdims});
}

}  // namespace

OpList reduction_ops() {
  static constexpr const OpDef* kOps[] = {&kSum, &kMean, &kProd, &kMax, &kMin, &kAll, &kAny};
  return kOps;
}

Tensor Axes::tensor(int rank) const {
  if (list_) return list_->tensor();
  if (rank < 0 || rank > Shape::kMaxRank) fail("Axes: no tensor has rank {}", rank);
  int64_t every_axis[Shape::kMaxRank];
  std::iota(std::begin(every_axis), std::end(every_axis), 0);
  return IntList(std::span<const int64_t>(every_axis, rank)).tensor();
}

Tensor reduce_sum(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return reduce(kSum, x, axes, options);
}

Tensor reduce_mean(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return reduce(kMean, x, axes, options);
}

Tensor reduce_prod(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return reduce(kProd, x, axes, options);
}

Tensor reduce_max(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return reduce(kMax, x, axes, options);
}

Tensor reduce_min(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return reduce(kMin, x, axes, options);
}

Tensor reduce_all(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return reduce(kAll, x, axes, options);
}

Tensor reduce_any(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return reduce(kAny, x, axes, options);
}

}  // namespace tapeflow
