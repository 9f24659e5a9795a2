#include "lib/plan/slices/slice_program.hpp"

#include <algorithm>

#include "kernels/elementwise/elementwise.hpp"
#include "lib/core/loops.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/plan/loop_body.hpp"
#include "lib/plan/product_step.hpp"

namespace tapeflow {
namespace {

/// Makes programs for `height` out of `units` units.
struct Resizer {
  int64_t height;
  int64_t units;
  const BackendPointer& backend;

  Program resized(const SlicedProgram& whole) const {
    Program slice = whole.program;
    slice.is_slice = true;
    slice.backend = backend;
    for (ValueId value = 0; value < std::ssize(whole.axes); ++value) {
      if (is_cut(whole.axes[value])) resize_value(slice, value, whole.axes[value]);
    }
    for (size_t position = 0; position < whole.steps.size(); ++position) {
      resize_step(slice, slice.steps[position], whole.steps[position]);
    }
    return slice;
  }

  void resize_value(Program& slice, ValueId value, int axis) const {
    Shape shape = slice.shape(value);
    shape.set(axis, shape[axis] / units * height);
    if (slice.is_constant(value)) {
      // Such a constant is in the body of a loop, and all its elements are equal.
      slice.values[value] = copy_tensor(slice.dtype(value), shape, impl(slice.values[value]).data);
    } else {
      slice.set_shape(value, shape);
    }
  }

  void resize_step(Program& slice, Step& step, const StepSlicing& slicing) const {
    for (size_t i = 0; i < slicing.way.inputs.size(); ++i) {
      if (slicing.way.inputs[i] != Slicing::kOutputShape) continue;
      const Tensor dims = IntList(slice.shape(step.outputs[0])).tensor();
      step.inputs[i] = slice.add_constant(convert_tensor(dims, slice.dtype(step.inputs[i])));
    }
    if (slicing.loop_body != nullptr && height < units) {
      step.fused_kernel = std::make_shared<Kernel>(step.loop_body->kernel_for(resized(*slicing.loop_body)));
      step.loop_body = nullptr;
    }
  }
};

/// Gives each sum among a program's results an argument to add to.
class Accumulation {
 public:
  explicit Accumulation(Program& slice)
      : slice_(slice), use_counts_(ValueUses(slice).count), producers_(slice.values.size(), kNoStep) {
    for (int position = 0; position < std::ssize(slice.steps); ++position) {
      for (const ValueId output : slice.steps[position].outputs) producers_[output] = position;
    }
  }

  /// The steps that read the new argument have fused kernels. No pass rewrites those, so they stay correct in place.
  void add_argument_to(ValueId& result) {
    Step* first = first_step_of_sum(result);
    std::optional<MatrixProduct> product = first == nullptr ? std::nullopt : product_of(slice_, *first);
    const ValueId earlier_terms = slice_.add_value(slice_.dtype(result), slice_.shape(result));
    slice_.arguments.push_back(earlier_terms);

    if (product) {
      product->has_addend = true;
      first->inputs.push_back(earlier_terms);
      set_product(slice_, *first, *product);
    } else {
      result = append_addition(earlier_terms, result);
    }
  }

 private:
  /// Looks back from a sum through additions and reshapes. Returns null if it meets a value that has another use.
  Step* first_step_of_sum(ValueId sum) const {
    while (use_counts_[sum] == 1 && producers_[sum] != kNoStep) {
      Step& step = slice_.steps[producers_[sum]];
      if (step.kind == Step::Kind::alias) {
        sum = step.inputs[0];
      } else if (step.is(patterns::add)) {
        sum = std::ranges::min(step.inputs, {}, [&](ValueId term) { return producers_[term]; });
      } else {
        return &step;
      }
    }
    return nullptr;
  }

  ValueId append_addition(ValueId a, ValueId b) {
    const ValueId sum = slice_.add_value(slice_.dtype(a), slice_.shape(a));
    const auto add = [dtype = slice_.dtype(a), size = slice_.size(a)](Buffers buffers) {
      add_arrays(dtype, size, buffers.in<void>(0), buffers.in<void>(1), buffers.out<void>());
    };
    slice_.steps.push_back({.op = &patterns::add,
                            .inputs = {a, b},
                            .outputs = {sum},
                            .provenance = slice_.steps[producers_[b]].provenance,
                            .fused_kernel = std::make_shared<Kernel>(add)});
    return sum;
  }

  Program& slice_;
  std::vector<int> use_counts_;
  std::vector<int> producers_;
};

}  // namespace

Program slice_program(const Region& region, int64_t height, const BackendPointer& backend) {
  Program slice = Resizer{.height = height, .units = region.units, .backend = backend}.resized(region.body);
  for (size_t position = 0; position < slice.steps.size(); ++position) {
    const OpDef* op_at_position = region.body.steps[position].way.op_at_position;
    if (op_at_position == nullptr) continue;
    Step& step = slice.steps[position];
    const int64_t unit_size = slice.size(step.outputs[0]) / height;
    step.op = op_at_position;
    step.inputs.push_back(region.first_unit);
    step.inputs.push_back(slice.add_constant(scalar(unit_size, int64)));
  }
  return slice;
}

void prepare_to_repeat(const Region& region, Program& slice) {
  const std::vector<int>& axes = region.body.axes;
  for (const ValueId argument : slice.arguments) {
    const bool is_invariant = axes[argument] == Slicing::kWhole && argument != region.first_unit;
    if (is_invariant) slice.invariant_arguments.push_back(argument);
  }

  Accumulation accumulation(slice);
  for (ValueId& result : slice.results) {
    if (axes[result] == Slicing::kSummed) accumulation.add_argument_to(result);
  }
}

void add_arrays(DType dtype, int64_t size, const void* a, const void* b, void* sum) {
  const kernels::LoopInput inputs[] = {{.data = a, .row_stride = 0, .repeated = false},
                                       {.data = b, .row_stride = 0, .repeated = false}};
  loop_for(kernels::add(), dtype)(inputs, sum, /*out_stride=*/0, /*rows=*/1, /*columns=*/size);
}

}  // namespace tapeflow
