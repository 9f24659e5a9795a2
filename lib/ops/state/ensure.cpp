// `ensure`. The check lies on the path of a value, so it needs no side effect, and a loop around it stays pure.
#include "tapeflow/ensure.hpp"

#include <algorithm>
#include <cstring>

#include "lib/core/errors/worded_error.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/scalars/scalar_call.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

constexpr std::string_view kPlace = "{}";

int64_t count_places(std::string_view message) {
  int64_t count = 0;
  for (size_t at = message.find(kPlace); at != std::string_view::npos; at = message.find(kPlace, at + 1)) ++count;
  return count;
}

std::string with_values(std::string message, const double* values) {
  for (size_t at = message.find(kPlace); at != std::string::npos; at = message.find(kPlace, at)) {
    message.replace(at, kPlace.size(), fmt::format("{:.12g}", *values++));
  }
  return message;
}

// There is a row of values for each element of the condition, which has one for each example of a batch.
Shape checked_shape(const OpCall& call) {
  Shape rows = call.shape(1);
  rows.push_back(count_places(call.attr<std::string>("message")));
  merge_shapes(call.shape(2), rows, "the shape of the values and the one that the condition and the message call for");
  return call.shape(0);
}

Kernel checking_kernel(const OpCall& call) {
  const size_t bytes = call.shape(0).num_elements() * size_of(call.dtype(0));
  const int64_t rows = call.shape(1).num_elements();
  const int64_t values_per_row = call.shape(2)[-1];
  return [=, message = call.attr<std::string>("message")](Buffers buffers) {
    const bool* holds = buffers.in<bool>(1);
    const int64_t failed = std::find(holds, holds + rows, false) - holds;
    if (failed < rows) throw WordedError(with_values(message, buffers.in<double>(2) + failed * values_per_row));
    if (bytes > 0) std::memcpy(buffers.out<std::byte>(), buffers.in<std::byte>(0), bytes);
  };
}

// A check in a small program cannot put the values into its message. Exported C has no messages.
void checking_form(ScalarCall& call) {
  if (!call.is_exported()) return call.decline();
  const auto refuse = [message = call.attr<std::string>("message")](int64_t, int64_t) { throw Error(message); };
  call.for_each(call.shape(1), [&](const Indices& at) { call.require(call.input(1)(at), 0, 0, refuse); });
  call.for_each(call.shape(0), [&](const Indices& at) { call.output().set(at, call.input(0)(at)); });
}

// A traced gradient may not need the result itself, so it makes the check again.
Tensor checked_upstream(const Backward& b) {
  return execute(b.op(), {b.upstream(), b.input(1), b.input(2)}, b.attrs());
}

constexpr OpDef kEnsure = OpDef("Ensure")
                              .input("input", "T")
                              .input("condition", boolean)
                              .input("values", float64)
                              .output("output", "T")
                              .type("T", kAnyType)
                              .attr("message", AttrKind::string)
                              .trait(Trait::maps_leading_axes)
                              .trait(Trait::checks_inputs)
                              .shape(checked_shape)
                              .kernel(checking_kernel)
                              .scalar_form(checking_form)
                              .gradient(0, kInput2, checked_upstream);

}  // namespace

OpList ensure_ops() {
  static constexpr const OpDef* kOps[] = {&kEnsure};
  return kOps;
}

Tensor ensure(const Tensor& x, const Tensor& condition, const std::string& message, const Tensors& values) {
  if (condition.dtype() != boolean) fail("ensure: the condition must be boolean, not {}", describe(condition));
  if (count_places(message) != std::ssize(values)) {
    fail("ensure: the message has {} places for {} values", count_places(message), values.size());
  }

  Tensors numbers;
  for (const Tensor& value : values) {
    if (value.rank() != 0) fail("ensure: a value in the message must be a scalar, not {}", describe(value));
    numbers.push_back(cast(stop_gradient(value), float64));
  }
  const Tensor row = numbers.empty() ? zeros({0}, float64) : stack(numbers);
  return execute(kEnsure, {x, reduce_all(condition), row}, {message});
}

}  // namespace tapeflow
