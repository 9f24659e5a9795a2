// Ops whose output size depends on the values of their input. So their shape rules read the values, if they are known.
#include <algorithm>

#include "lib/ops/array/picking.hpp"
#include "lib/ops/support/axis.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

Shape where_shape(const OpCall& call) {
  const Tensor* input = call.value(0);
  if (input == nullptr) return {kUnknown, call.shape(0).rank()};
  return visit_dtype(input->dtype(), [&]<class T>() -> Shape {
    const Values<T> values = input->values<T>();
    const int64_t nonzero = input->size() - std::count(values.begin(), values.end(), T{0});
    return {nonzero, input->rank()};
  });
}

/// Steps a multi-index to the next element in row-major order.
void advance(int64_t* position, std::span<const int64_t> dims) {
  for (int64_t axis = std::ssize(dims) - 1; axis >= 0; --axis) {
    ++position[axis];
    if (position[axis] < dims[axis]) return;
    position[axis] = 0;
  }
}

Kernel where_kernel(const OpCall& call) {
  return visit_dtype(call.dtype(0), [&]<class T>() -> Kernel {
    return [shape = call.shape(0)](Buffers buffers) {
      const int64_t count = shape.num_elements();
      int64_t position[Shape::kMaxRank] = {};
      auto* out = buffers.out<int64_t>();
      for (int64_t i = 0; i < count; ++i) {
        if (buffers.in<T>(0)[i] != T{0}) out = std::copy_n(position, shape.rank(), out);
        advance(position, shape.dims());
      }
    };
  });
}

constexpr OpDef kWhere = OpDef("Where")
                             .input("input", "T")
                             .output("index", int64)
                             .type("T", kAnyType, boolean)
                             .trait(Trait::no_derivative)
                             .shape(where_shape)
                             .kernel(where_kernel);

Shapes unique_shapes(const OpCall& call) {
  require_rank(call, 0, 1, "the input");
  const Shape& shape = call.shape(0);
  require_room_for_positions(shape.dim(0), call.attr<DType>("out_idx"));
  const Tensor* input = call.value(0);
  if (input == nullptr) return {{kUnknown}, shape};
  const int64_t found = visit_dtype(input->dtype(), [&]<class T>() {
    const kernels::Scratch<T> distinct(shape[0]);
    const kernels::Scratch<int64_t> numbers(shape[0]);
    return kernels::find_distinct(input->values<T>().data(), shape[0], distinct.data(), numbers.data());
  });
  return {{found}, shape};
}

Kernel unique_kernel(const OpCall& call) {
  return visit_dtype(call.dtype(0), [&]<class T>() -> Kernel {
    const int64_t count = call.shape(0)[0];
    if (call.output_dtype(1) == int64) {
      return [count](Buffers buffers) {
        kernels::find_distinct(buffers.in<T>(0), count, buffers.out<T>(0), buffers.out<int64_t>(1));
      };
    }
    // The only other dtype that the signature allows is int32. `find_distinct` writes int64, so narrow its result.
    return [count](Buffers buffers) {
      const kernels::Scratch<int64_t> positions(count);
      kernels::find_distinct(buffers.in<T>(0), count, buffers.out<T>(0), positions.data());
      std::copy_n(positions.data(), count, buffers.out<int32_t>(1));
    };
  });
}

constexpr OpDef kUnique = OpDef("Unique")
                              .input("x", "T")
                              .output("y", "T")
                              .output("idx", "out_idx")
                              .type("T", kAnyType)
                              .type("out_idx", kIndex, int32)
                              .trait(Trait::no_derivative)
                              .shapes(unique_shapes)
                              .kernel(unique_kernel);

}  // namespace

OpList search_ops() {
  static constexpr const OpDef* kOps[] = {&kWhere, &kUnique};
  return kOps;
}

Tensor where(const Tensor& condition) { return execute(kWhere, {condition}); }

Unique unique(const Tensor& x, DType out_idx) {
  Tensors results = execute_all(kUnique, {x}, {out_idx});
  return {.y = std::move(results[0]), .idx = std::move(results[1])};
}

}  // namespace tapeflow
