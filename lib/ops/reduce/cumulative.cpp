// Running sums and products.
#include "tapeflow/cumulative.hpp"

#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/slicing.hpp"
#include "lib/scalars/scalar_call.hpp"

namespace tapeflow {
namespace {

enum class Accumulation : uint8_t { sum, product };

Shape cumulative_shape(const OpCall& call) {
  axis_input(call, 1);  // Throws for an axis that is out of range.
  return call.shape(0);
}

kernels::Scan cumulative_scan(const OpCall& call) {
  return {.shape = around_axis(call.shape(0), *axis_input(call, 1)),
          .exclusive = call.attr<bool>("exclusive"),
          .reverse = call.attr<bool>("reverse")};
}

/// `update` gives the next total from the last one and an element of each input. As in the kernels, a floating total is
/// a float64.
void scan_form(ScalarCall& call, const kernels::Scan& scan, double start, int num_inputs,
               const std::function<Scalar(Scalar, const Scalars&)>& update) {
  const Shape shape{scan.shape.outer, scan.shape.extent, scan.shape.inner};
  const DType dtype = call.output_dtype();
  const DType wide = is_floating(dtype) ? float64 : dtype;
  call.for_each(Shape{scan.shape.outer, scan.shape.inner}, [&](const Indices& line) {
    call.fold(scan.shape.extent, call.constant(start, wide), [&](Scalar total, const Position& step) {
      const Indices at = {line[0], scan.reverse ? scan.shape.extent - 1 - step : step, line[1]};
      Scalars elements;
      for (int i = 0; i < num_inputs; ++i) elements.push_back(cast(call.input(i).as(shape)(at), wide));
      const Scalar next = update(total, elements);
      call.output().as(shape).set(at, cast(scan.exclusive ? total : next, dtype));
      return next;
    });
  });
}

void cumsum_form(ScalarCall& call) {
  const auto add = [](Scalar total, const Scalars& x) { return total + x[0]; };
  scan_form(call, cumulative_scan(call), /*start=*/0, /*num_inputs=*/1, add);
}

void cumprod_form(ScalarCall& call) {
  const auto multiply = [](Scalar total, const Scalars& x) { return total * x[0]; };
  scan_form(call, cumulative_scan(call), /*start=*/1, /*num_inputs=*/1, multiply);
}

template <Accumulation kAccumulation>
Kernel cumulative_kernel(const OpCall& call) {
  const kernels::Scan scan = cumulative_scan(call);
  return visit_numeric(call.dtype(0), [&]<class T>() -> Kernel {
    const auto run = kAccumulation == Accumulation::sum ? kernels::cumulative_sum<T> : kernels::cumulative_product<T>;
    return [=](Buffers buffers) { run(scan, buffers.in<T>(0), buffers.out<T>()); };
  });
}

constexpr OpDef cumulative_op(std::string_view name) {
  return OpDef(name)
      .input("x", "T")
      .input("axis", "Tidx")
      .output("out", "T")
      .attr("exclusive", false)
      .attr("reverse", false)
      .type("T", kNumeric)
      .type("Tidx", kIndex, int32)
      .shape(cumulative_shape)
      .batching(batch_with_axes_at<1>)
      .slicing([](const OpCall& call) { return slice_along_other_axes(call, *int_input(call, 1, "the axis"), 0, 1); });
}

Tensor cumsum_gradient(const Backward& b) {
  return execute(b.op(), {b.upstream(), b.input(1)}, {b.attr<bool>("exclusive"), !b.attr<bool>("reverse")});
}

constexpr OpDef kCumsum = cumulative_op("Cumsum")
                              .kernel(cumulative_kernel<Accumulation::sum>)
                              .scalar_form(cumsum_form)
                              .gradient(0, kNothing, cumsum_gradient);

// Runs LinearRecurrence along the axis of the op being differentiated, in the opposite direction.
Tensor opposite_recurrence(const Backward& b, const Tensor& factors, const Tensor& terms);

Shape recurrence_shape(const OpCall& call) {
  axis_input(call, 2);  // Throws for an axis that is out of range.
  return merge_shapes(call.shape(0), call.shape(1));
}

kernels::Scan recurrence_scan(const OpCall& call) {
  return {.shape = around_axis(call.shape(0), *axis_input(call, 2)),
          .exclusive = true,
          .reverse = call.attr<bool>("reverse")};
}

void recurrence_form(ScalarCall& call) {
  const auto advance = [](Scalar total, const Scalars& x) { return x[0] * total + x[1]; };
  scan_form(call, recurrence_scan(call), /*start=*/0, /*num_inputs=*/2, advance);
}

Kernel recurrence_kernel(const OpCall& call) {
  const kernels::Scan scan = recurrence_scan(call);
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      kernels::linear_recurrence(scan, buffers.in<T>(0), buffers.in<T>(1), buffers.out<T>());
    };
  });
}

void recurrence_gradients(Backward& b) {
  const Tensor grad_terms = opposite_recurrence(b, b.input(0), b.upstream());
  if (b.needs(0)) b.set(0, grad_terms * b.output());
  b.set(1, grad_terms);
}

/// The exclusive scan of `total = factor * total + term`, starting from zero. The gradient of Cumprod uses it to
/// avoid dividing by a factor that may be zero. This op's own gradient is the same scan in the opposite direction.
constexpr OpDef kLinearRecurrence = OpDef("LinearRecurrence")
                                        .input("factors", "T")
                                        .input("terms", "T")
                                        .input("axis", "Tidx")
                                        .output("out", "T")
                                        .attr("reverse", false)
                                        .type("T", kFloating)
                                        .type("Tidx", kIndex, int32)
                                        .shape(recurrence_shape)
                                        .kernel(recurrence_kernel)
                                        .scalar_form(recurrence_form)
                                        .batching(batch_with_axes_at<2>)
                                        .gradients(kInput0 | kOutputs, recurrence_gradients);

Tensor opposite_recurrence(const Backward& b, const Tensor& factors, const Tensor& terms) {
  const Tensor& axis = b.input(b.num_inputs() - 1);
  return execute(kLinearRecurrence, {factors, terms, axis}, {!b.attr<bool>("reverse")});
}

Tensor cumprod_gradient(const Backward& b) {
  const Tensor& x = b.input(0);
  if (b.attr<bool>("exclusive")) return b.output() * opposite_recurrence(b, x, b.upstream());
  const Tensor exclusive_products = execute(b.op(), {x, b.input(1)}, {/*exclusive=*/true, b.attr<bool>("reverse")});
  return exclusive_products * (b.upstream() + opposite_recurrence(b, x, b.upstream() * x));
}

constexpr OpDef kCumprod = cumulative_op("Cumprod")
                               .kernel(cumulative_kernel<Accumulation::product>)
                               .scalar_form(cumprod_form)
                               .gradient(0, kInput0 | kOutputs, cumprod_gradient);

}  // namespace

OpList cumulative_ops() {
  static constexpr const OpDef* kOps[] = {&kCumsum, &kCumprod, &kLinearRecurrence};
  return kOps;
}

Tensor cumsum(const Tensor& x, int64_t axis, const CumulativeOptions& options) {
  return execute(kCumsum, {x, scalar(axis, int64)}, {options.exclusive, options.reverse});
}

Tensor cumprod(const Tensor& x, int64_t axis, const CumulativeOptions& options) {
  return execute(kCumprod, {x, scalar(axis, int64)}, {options.exclusive, options.reverse});
}

}  // namespace tapeflow
