// Const, and tensors filled with one value.
#include "lib/ops/array/constant.hpp"

#include <algorithm>

#include "lib/core/tensor_impl.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/ops/support/slicing.hpp"
#include "lib/scalars/scalar_call.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {

namespace {

Shape const_shape(const OpCall& call) {
  const auto value = call.attr<Tensor>("value");
  const auto dtype = call.attr<DType>("dtype");
  if (value.is_symbolic() || value.dtype() != dtype) {
    fail("the value {} is not a concrete {} tensor", describe(value), dtype);
  }
  return value.shape();
}

// Const has no kernel: its output is the attribute itself, with no copy.
void evaluate_const(const Evaluation& e) { e.outputs[0] = e.call.attr<Tensor>("value"); }

}  // namespace

constexpr OpDef kConst = evaluated_by(evaluate_const, OpDef("Const"))
                             .output("output", "dtype")
                             .attr("value", AttrKind::tensor)
                             .type("dtype", kAnyType)
                             .trait(Trait::no_derivative)
                             .shape(const_shape);

namespace {

Shape fill_shape(const OpCall& call) {
  require_rank(call, 1, 0, "the value");
  return shape_input(call, 0);
}

Kernel fill_kernel(const OpCall& call) {
  return visit_dtype(call.dtype(1), [&]<class T>() -> Kernel {
    return [count = call.output_shape().num_elements()](Buffers buffers) {
      const T value = *buffers.in<T>(1);
      std::fill_n(buffers.out<T>(), count, value);
    };
  });
}

Tensors batch_fill(const BatchedCall& call) {
  const Tensor values = aligned_input(call, 1, call.example_output_shape().rank());
  return {broadcast_to(values, dims_after(call.batch_size(), call.input(0)))};
}

constexpr OpDef kFill =
    OpDef("Fill")
        .input("dims", "index_type")
        .input("value", "T")
        .output("output", "T")
        .type("T", kAnyType)
        .type("index_type", kIndex, int32)
        .shape(fill_shape)
        .kernel(fill_kernel)
        .scalar_form([](ScalarCall& call) { call.fill(call.output(), call.input(1)({})); })
        .batching(batch_fill)
        .slicing([](const OpCall& call) { return with_output_shape_at(0, slice_by_broadcasting(call)); })
        .gradient(1, kNothing, [](const Backward& b) { return reduce_sum(b.upstream()); });

template <int kValue>
Kernel fill_with(const OpCall& call) {
  return visit_dtype(call.dtype(0), [&]<class T>() -> Kernel {
    return [count = call.shape(0).num_elements()](Buffers buffers) {
      std::fill_n(buffers.out<T>(), count, static_cast<T>(kValue));
    };
  });
}

template <int kValue>
void fill_with_form(ScalarCall& call) {
  call.fill(call.output(), call.constant(kValue, call.dtype(0)));
}

constexpr OpDef filled_like_op(std::string_view name) {
  return OpDef(name)
      .input("x", "T")
      .output("y", "T")
      .type("T", kAnyType)
      .trait(Trait::shape_only)
      .trait(Trait::no_derivative)
      .shape(like_first_input)
      .slicing(slice_by_broadcasting);
}

constexpr OpDef kZerosLike = filled_like_op("ZerosLike").kernel(fill_with<0>).scalar_form(fill_with_form<0>);
constexpr OpDef kOnesLike = filled_like_op("OnesLike").kernel(fill_with<1>).scalar_form(fill_with_form<1>);

/// Converts the values of a constant. Unlike `cast`, it throws rather than truncate or wrap them.
Tensor with_dtype(const Tensor& values, DType dtype) {
  if (is_floating(values.dtype()) && !is_floating(dtype)) {
    fail("constant: {} values cannot be made {}; use tf::cast", values.dtype(), dtype);
  }
  Tensor converted = convert_tensor(values, dtype);
  const bool must_be_exact = is_integer(dtype) || dtype == boolean;
  if (must_be_exact && converted.to_vector<int64_t>() != values.to_vector<int64_t>()) {
    fail("constant: some of the values do not fit in {}; use tf::cast", dtype);
  }
  return converted;
}

/// A scalar 0 or 1 of any dtype. `scalar` alone would refuse to make a bool from a number.
Tensor zero_or_one(int number, DType dtype) {
  if (dtype == boolean) return scalar(number != 0, dtype);
  return scalar(number, dtype);
}

}  // namespace

constinit const OpDef& patterns::fill = kFill;

OpList constant_ops() {
  static constexpr const OpDef* kOps[] = {&kConst, &kFill, &kZerosLike, &kOnesLike};
  return kOps;
}

void detail::NestedValues::enter_list(int depth, size_t length) {
  if (depth == shape_.rank()) shape_.push_back(static_cast<int64_t>(length));
  if (shape_[depth] != static_cast<int64_t>(length)) {
    fail("constant: the nested list is ragged: axis {} has both {} and {} items", depth, shape_[depth], length);
  }
}

void detail::NestedValues::append(const void* data, size_t bytes) {
  const auto* first = static_cast<const unsigned char*>(data);
  bytes_.insert(bytes_.end(), first, first + bytes);
}

Tensor detail::NestedValues::to_tensor() const { return copy_tensor(dtype_, shape_, bytes_.data()); }

Tensor constant(const detail::NestedValues& values, const ConstantOptions& options) {
  Tensor value = values.to_tensor();
  if (options.dtype && *options.dtype != value.dtype()) value = with_dtype(value, *options.dtype);
  if (options.shape) {
    const auto eager = init_scope();  // Reshape the value itself, rather than add a node to a graph.
    value = reshape(value, *options.shape);
  }
  if (executing_eagerly()) return value;
  return execute(kConst, {}, {value, value.dtype()}, options.name);
}

Tensor constant(const detail::NestedValues& values, DType dtype) { return constant(values, {.dtype = dtype}); }

Tensor constant(const detail::NestedValues& values, std::initializer_list<Integer> shape) {
  return constant(values, Shape(shape));
}

Tensor fill(const IntList& shape, Operand value) { return execute(kFill, {shape.tensor(), value.tensor()}); }

Tensor zeros(const IntList& shape, DType dtype) {
  return execute(kFill, {shape.tensor(), zero_or_one(0, dtype)}, {}, "zeros");
}

Tensor ones(const IntList& shape, DType dtype) {
  return execute(kFill, {shape.tensor(), zero_or_one(1, dtype)}, {}, "ones");
}

Tensor zeros_like(const Tensor& x) { return execute(kZerosLike, {x}); }

Tensor ones_like(const Tensor& x) { return execute(kOnesLike, {x}); }

}  // namespace tapeflow
