// Running sums and products.
#include "tapeflow/cumulative.hpp"

#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/op.hpp"

namespace tapeflow {
namespace {

template <bool kProduct>
Kernel cumulative_kernel(const OpCall& call) {
  const kernels::Scan scan = {around_axis(call.shape(0), *axis_input(call, 1)), call.attr<bool>("exclusive"),
                              call.attr<bool>("reverse")};
  return visit_numeric(call.dtype(0), [&]<class T>() -> Kernel {
    const auto run = kProduct ? kernels::cumulative_product<T> : kernels::cumulative_sum<T>;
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
      .shape([](const OpCall& call) {
        axis_input(call, 1);
        return call.shape(0);
      });
}

// Scans `total = factor * total + term` against the direction of the op in `b`, leaving out each element's own step.
// The gradient of a product is such a recurrence, with no division by a factor that may be zero; so is its own
// gradient.
Tensor recur_backward(const Backward& b, const Tensor& factors, const Tensor& terms);

Tensor cumsum_gradient(const Backward& b) {
  return execute(b.op(), {b.upstream(), b.input(1)}, {b.attr<bool>("exclusive"), !b.attr<bool>("reverse")});
}

Tensor cumprod_gradient(const Backward& b) {
  const Tensor& x = b.input(0);
  if (b.attr<bool>("exclusive")) return b.output() * recur_backward(b, x, b.upstream());
  const Tensor before = execute(b.op(), {x, b.input(1)}, {true, b.attr<bool>("reverse")});
  return before * (b.upstream() + recur_backward(b, x, b.upstream() * x));
}

constexpr OpDef kCumsum =
    cumulative_op("Cumsum").kernel(cumulative_kernel<false>).gradient(0, kNothing, cumsum_gradient);

constexpr OpDef kCumprod =
    cumulative_op("Cumprod").kernel(cumulative_kernel<true>).gradient(0, kInput0 | kOutputs, cumprod_gradient);

Kernel recurrence_kernel(const OpCall& call) {
  const kernels::Scan scan = {around_axis(call.shape(0), *axis_input(call, 2)), true, call.attr<bool>("reverse")};
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      kernels::linear_recurrence(scan, buffers.in<T>(0), buffers.in<T>(1), buffers.out<T>());
    };
  });
}

constexpr OpDef kLinearRecurrence = OpDef("LinearRecurrence")
                                        .input("factors", "T")
                                        .input("terms", "T")
                                        .input("axis", "Tidx")
                                        .output("out", "T")
                                        .attr("reverse", false)
                                        .type("T", kFloating)
                                        .type("Tidx", kIndex, int32)
                                        .shape([](const OpCall& call) {
                                          axis_input(call, 2);
                                          return merge_shapes(call.shape(0), call.shape(1));
                                        })
                                        .kernel(recurrence_kernel)
                                        .gradients(kInput0 | kOutputs, [](Backward& b) {
                                          const Tensor of_terms = recur_backward(b, b.input(0), b.upstream());
                                          if (b.needs(0)) b.set(0, of_terms * b.output());
                                          b.set(1, of_terms);
                                        });

Tensor recur_backward(const Backward& b, const Tensor& factors, const Tensor& terms) {
  const Tensor& axis = b.input(b.num_inputs() - 1);
  return execute(kLinearRecurrence, {factors, terms, axis}, {!b.attr<bool>("reverse")});
}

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
