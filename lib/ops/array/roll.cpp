// Moving elements around axes. Roll is TensorFlow's op. BatchRoll, which `vmap` makes, has shifts for each example: its
// input and its shifts start with the same batch axes, and its axes count from after those.
#include "kernels/movement/roll.hpp"

#include <algorithm>
#include <array>

#include "kernels/movement/byte_runs.hpp"
#include "kernels/runtime/parallel.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/slicing.hpp"
#include "lib/scalars/scalar_call.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"

namespace tapeflow {
namespace {

// The positions of the inputs, after the values at 0.
constexpr int kShift = 1;
constexpr int kRolledAxes = 2;

int batch_rank(const OpCall& call) { return call.shape(kShift).rank() - call.shape(kRolledAxes).rank(); }

Shape example_shape(const OpCall& call) { return sub_shape(call.shape(0), batch_rank(call)); }

/// The axis of an example that each shift is along. It is empty if they are not known yet.
std::vector<int64_t> rolled_axes(const OpCall& call) {
  std::vector<int64_t> axes = call.ints(kRolledAxes).value_or(std::vector<int64_t>());
  for (int64_t& axis : axes) axis = normalize_axis(axis, call.shape(0).rank() - batch_rank(call));
  return axes;
}

// It does not ask for the shifts, so a plan prepares one kernel whatever they are.
template <bool kHasBatch>
Shape roll_shape(const OpCall& call) {
  const Shape& input = call.shape(0);
  const Shape& shifts = call.shape(kShift);
  const Shape& axes = call.shape(kRolledAxes);
  if (axes.rank() > 1) fail("the axes must be a scalar or a list, but have shape {}", axes);
  const int batch = kHasBatch ? std::clamp(batch_rank(call), 0, input.rank()) : 0;
  if (!shifts.is_compatible_with(joined({sub_shape(input, 0, batch), axes}))) {
    fail("there must be a shift for each axis, but the shifts have shape {} and the axes {}", shifts, axes);
  }
  rolled_axes(call);  // Throws if one is out of range.
  return input;
}

/// Rolls the examples of a call. A kernel holds it by value.
template <class Shift>
class Roller {
 public:
  explicit Roller(const OpCall& call)
      : example_(example_shape(call)),
        examples_(call.shape(0).num_elements() / example_.num_elements()),
        example_bytes_(example_.num_elements() * item_bytes(call)),
        axes_(rolled_axes(call)) {}

  void operator()(Buffers buffers) const {
    kernels::parallel_for(examples_, kernels::copy_cost(example_bytes_), [&](int64_t begin, int64_t end) {
      for (int64_t example = begin; example < end; ++example) {
        const Shift* shifts = buffers.in<Shift>(kShift) + example * std::ssize(axes_);
        const int64_t start = example * example_bytes_;
        roll_example(shifts, buffers.in<std::byte>(0) + start, buffers.out<std::byte>() + start);
      }
    });
  }

 private:
  void roll_example(const Shift* shifts, const std::byte* from, std::byte* to) const {
    std::array<int64_t, Shape::kMaxRank> offsets = {};
    for (size_t i = 0; i < axes_.size(); ++i) {
      const int64_t extent = example_[axes_[i]];
      offsets[axes_[i]] = (offsets[axes_[i]] + shifts[i] % extent + extent) % extent;
    }

    std::array<kernels::Rotation, Shape::kMaxRank> rotations;
    size_t count = 0;
    int64_t block = example_bytes_;
    for (int axis = 0; axis < example_.rank(); ++axis) {
      const int64_t stride = block / example_[axis];
      if (offsets[axis] != 0) rotations[count++] = {.block = block, .shift = offsets[axis] * stride};
      block = stride;
    }
    kernels::roll(std::span(rotations).first(count), from, to, example_bytes_);
  }

  Shape example_;
  int64_t examples_;
  int64_t example_bytes_;
  std::vector<int64_t> axes_;
};

Kernel roll_kernel(const OpCall& call) {
  if (call.dtype(kShift) == int64) return Roller<int64_t>(call);
  return Roller<int32_t>(call);  // The signature allows no other dtype.
}

/// Copies the elements whose first indices are `from` in the input, and `to` in the output. An axis with an offset is
/// copied as two ranges, so that no index has to wrap.
void copy_rolled(ScalarCall& call, const Indices& offsets, const Indices& from, const Indices& to) {
  const auto axis = std::ssize(from);
  if (axis == call.shape(0).rank()) return call.output().set(to, call.input(0)(from));
  const auto copy_slice = [&](const Position& source, const Position& target) {
    copy_rolled(call, offsets, joined(from, {source}), joined(to, {target}));
  };

  const int64_t extent = call.shape(0)[axis];
  const Position& offset = offsets[axis];
  if (offset == Position(0)) return call.for_each(Shape{extent}, [&](const Indices& at) { copy_slice(at[0], at[0]); });
  const Position rest = extent - offset;
  call.repeat(offset, [&](const Position& i) { copy_slice(rest + i, i); });
  call.repeat(rest, [&](const Position& i) { copy_slice(i, offset + i); });
}

void roll_form(ScalarCall& call) {
  const Shape example = example_shape(call);
  const Shape batch = sub_shape(call.shape(0), 0, batch_rank(call));
  const std::vector<int64_t> axes = rolled_axes(call);
  const Elements shifts = call.input(kShift);

  call.for_each(batch, [&](const Indices& at) {
    Scalars totals(example.rank(), call.constant(0, int64));
    for (int64_t i = 0; i < std::ssize(axes); ++i) {
      const Scalar shift = cast(shifts(call.shape(kRolledAxes).rank() == 0 ? at : joined(at, {i})), int64);
      const Scalar extent = call.to_scalar(example[axes[i]]);
      Scalar& total = totals[axes[i]];
      total = apply(Primitive::floormod, total + apply(Primitive::floormod, shift, extent), extent);
    }
    Indices offsets(batch.rank());
    for (const Scalar& total : totals) offsets.push_back(call.to_position(total));
    copy_rolled(call, offsets, at, at);
  });
}

// The least integer cannot be negated, so each shift is subtracted from a nearby multiple of all the extents.
Tensor roll_gradient(const Backward& b) {
  const Tensor period = maximum(size(b.upstream(), int64), 1);
  const Tensor shift = widen_indices(b.input(kShift));
  const Tensor back = floordiv(shift, period) * period - shift;
  return execute(b.op(), {b.upstream(), back, b.input(kRolledAxes)});
}

Slicings slice_roll(const OpCall& call) {
  const int batch = batch_rank(call);
  const std::vector<int64_t> axes = rolled_axes(call);
  Slicings slicings;
  for (int axis = 0; axis < call.shape(0).rank(); ++axis) {
    if (axis < batch) {
      slicings.ways.push_back(along_axis(call, axis, {0, kShift}));
    } else if (std::ranges::count(axes, axis - batch) == 0) {
      slicings.ways.push_back(along_axis(call, axis, {0}));
    }
  }
  return slicings;
}

constexpr OpDef rolling_op(std::string_view name) {
  return OpDef(name)
      .input("input", "T")
      .input("shift", "Tshift")
      .input("axis", "Taxis")
      .output("output", "T")
      .type("T", kAnyType)
      .type("Tshift", kIndex)
      .type("Taxis", kIndex)
      .kernel(roll_kernel)
      .scalar_form(roll_form)
      .slicing(slice_roll)
      .gradient(0, kNothing, roll_gradient);
}

Tensors batch_with_own_shifts(const BatchedCall& call);

constexpr OpDef kBatchRoll = rolling_op("BatchRoll").shape(roll_shape<true>).batching(batch_with_own_shifts);

Tensors batch_with_own_shifts(const BatchedCall& call) {
  return {execute(kBatchRoll, {call.batched_input(0), call.batched_input(kShift), call.input(kRolledAxes)})};
}

Tensors batch_roll(const BatchedCall& call) {
  if (call.is_batched(kShift)) return batch_with_own_shifts(call);
  const Tensor axes = axes_in_batch(call.input(kRolledAxes), call.example_shape(0).rank());
  return run_on(call, {call.input(0), call.input(kShift), axes});
}

constexpr OpDef kRoll = rolling_op("Roll").shape(roll_shape<false>).batching(batch_roll);

bool is_single(const Tensor& list) { return list.rank() == 0 || list.shape() == Shape{1}; }

}  // namespace

OpList roll_ops() {
  static constexpr const OpDef* kOps[] = {&kRoll, &kBatchRoll};
  return kOps;
}

Tensor roll(const Tensor& x, const IntList& shift, const IntList& axes) {
  Tensor shifts = shift.tensor();
  Tensor along = axes.tensor();
  // As in NumPy, one shift serves all the axes, and one axis all the shifts.
  if (shifts.shape() != along.shape() && shifts.rank() <= 1 && along.rank() <= 1) {
    if (is_single(shifts)) {
      shifts = broadcast_to(reshape(shifts, IntList()), dims_of(along));
    } else if (is_single(along)) {
      along = broadcast_to(along, dims_of(shifts));
    }
  }
  return execute(kRoll, {x, shifts, along});
}

}  // namespace tapeflow
