#include "lib/onnx/load/ops/shape.hpp"

#include <algorithm>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow::onnx {
namespace {

Translation constant_node(Attributes& attributes) {
  return [value = constant_of(attributes)](const Call& /*call*/) { return value; };
}

// The elements of an input that holds a shape.
Extents shape_in(const Value& value) {
  if (value.rank() != 1 || value.shape().dim(0) > Shape::kMaxRank) {
    fail("a shape must be a vector of at most {} extents, but is {}", Shape::kMaxRank,
         describe(value.dtype(), value.shape()));
  }
  return value.integers();
}

Translation constant_of_shape(Attributes& attributes) {
  const Tensor value = reshape(attributes.find<Tensor>("value").value_or(zeros({})), {});
  return [=](const Call& call) { return fill(as_tensor(shape_in(call[0])), value); };
}

Translation eye_like(Attributes& attributes) {
  const std::optional<DType> dtype = attributes.dtype("dtype");
  const int64_t offset = attributes.integer("k", 0);
  return [=](const Call& call) {
    if (call[0].rank() != 2) fail("it takes a matrix, not {}", call[0].shape());
    const Tensor rows = expand_dims(range(call[0].extent(0).tensor()), 1);
    const Tensor columns = range(call[0].extent(1).tensor());
    return cast(columns - rows == offset, dtype.value_or(call[0].dtype()));
  };
}

Translation number_range(Attributes& attributes) {
  attributes.dtype("stash_type");  // It is the precision for halves, which are widened anyway.
  return [](const Call& call) {
    const auto scalar = [&](size_t input) { return reshape_to(call.tensor(input), {}); };
    return range(scalar(0), scalar(1), scalar(2));
  };
}

Translation shape_of_input(Attributes& attributes) {
  const int64_t start = attributes.integer("start", 0);
  const int64_t end = attributes.integer("end", Shape::kMaxRank);
  return [=](const Call& call) {
    const int64_t rank = call[0].rank();
    const auto clamped = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
    Extents extents;
    for (int64_t axis = clamped(start); axis < clamped(end); ++axis) extents.push_back(call[0].extent(axis));
    return Value::from_integers(extents);
  };
}

Values size_of_input(const Call& call) {
  return Value::from_integers({product(call[0].extents(), 0, call[0].rank())}, /*is_scalar=*/true);
}

// Unless `allowzero` is set, an extent of 0 stands for the input's extent at that axis.
Translation reshape_input(Attributes& attributes) {
  return [allows_zero = attributes.flag("allowzero")](const Call& call) {
    const Value& x = call[0];
    Extents extents = shape_in(call[1]);
    for (int axis = 0; !allows_zero && axis < std::ssize(extents); ++axis) {
      Extent& extent = extents[axis];
      if (extent.is(0)) {
        extent = x.extent(axis);
      } else if (!extent.is_known() && axis < x.rank() && !extent.is_same_as(x.extent(axis))) {
        extent = Extent(where(extent.tensor() == 0, x.extent(axis).tensor(), extent.tensor()));
      }
    }
    return reshaped(x, extents);
  };
}

Translation flatten(Attributes& attributes) {
  return [axis = attributes.integer("axis", 1)](const Call& call) {
    const Value& x = call[0];
    const int64_t cut = axis == x.rank() ? axis : x.axis(axis);
    const Extents extents = x.extents();
    return reshaped(x, {product(extents, 0, cut), product(extents, cut, x.rank())});
  };
}

Translation squeeze_input(Attributes& attributes) {
  return [axes = IntegersArgument(attributes, "axes", 1, 13)](const Call& call) {
    const Value& x = call[0];
    Integers dropped = axes.is_given(call) ? axes(call).known_integers() : Integers();
    if (dropped.empty()) {
      for (int axis = 0; axis < x.rank(); ++axis) {
        if (x.extent(axis).number() == 1) dropped.push_back(axis);
      }
    }
    return squeezed(x, dropped);
  };
}

Translation unsqueeze_input(Attributes& attributes) {
  const IntegersArgument axes(attributes, "axes", 1, 13);
  return [=](const Call& call) { return unsqueezed(call[0], axes(call).known_integers()); };
}

Translation transpose_input(Attributes& attributes) {
  return [given = attributes.find<Integers>("perm")](const Call& call) {
    Order reversed = plain_order(call[0].rank());
    std::ranges::reverse(reversed);
    return call[0].transposed(given.value_or(reversed));
  };
}

// The input and the shape broadcast against each other.
Values expand(const Call& call) {
  Extents target = shape_in(call[1]);
  Value x = call[0];
  while (std::ssize(target) < x.rank()) target.insert(target.begin(), 1);
  x = unsqueezed(x, plain_order(static_cast<int>(target.size()) - x.rank()));

  Extents stored_target;
  for (const int64_t axis : x.order()) {
    const Extent own = x.extent(axis);
    const Extent& wanted = target[axis];
    if (wanted.is_known() || own.is(1)) {
      stored_target.push_back(wanted.is(1) ? own : wanted);
    } else {
      stored_target.emplace_back(where(wanted.tensor() == 1, own.tensor(), wanted.tensor()));
    }
  }
  return x.with_stored(expand_to(x.stored(), stored_target));
}

Values tile_input(const Call& call) {
  const Value& x = call[0];
  const Extents repeats = shape_in(call[1]);
  if (std::ssize(repeats) != x.rank()) fail("{} cannot have {} repeats", x.shape(), repeats.size());
  Extents stored_repeats;
  for (const int64_t axis : x.order()) stored_repeats.push_back(repeats[axis]);
  return x.with_stored(tile(x.stored(), as_tensor(stored_repeats)));
}

Translation concat_inputs(Attributes& attributes) {
  return [axis = attributes.required<int64_t>("axis")](const Call& call) { return concatenated(call.inputs(), axis); };
}

Translation split_input(Attributes& attributes) {
  const int64_t axis = attributes.integer("axis", 0);
  const IntegersArgument sizes(attributes, "split", 1, 13);
  const std::optional<int64_t> declared_count = attributes.find<int64_t>("num_outputs");
  return [=](const Call& call) {
    const auto count = static_cast<int64_t>(call.num_outputs());
    if (declared_count.value_or(count) != count) fail("num_outputs is {}, but it has {}", *declared_count, count);
    Extents pieces;
    if (sizes.is_given(call)) {
      pieces = sizes(call).integers();
      if (std::ssize(pieces) != count) fail("it has {} outputs, but {} sizes", count, pieces.size());
    } else {
      // The last piece is smaller if the pieces cannot be equal.
      const Extent total = call[0].extent(axis);
      const Extent size = (total + (count - 1)) / count;
      pieces.assign(count - 1, size);
      pieces.push_back(total - size * (count - 1));
    }
    return split_into(call[0], pieces, axis);
  };
}

constexpr Row kShapeRows[] = {
    {"Concat", {1, Arity::kAny}, concat_inputs, 1, Kind::moves_all},
    {"Constant", 0, constant_node},
    {"ConstantOfShape", 1, constant_of_shape},
    {"Expand", 2, plain<expand>},
    {"EyeLike", 1, eye_like},
    {"Flatten", 1, flatten},
    {"Range", 3, number_range},
    {"Reshape", 2, reshape_input, 1, Kind::moves_first},
    {"Shape", 1, shape_of_input},
    {"Size", 1, plain<size_of_input>},
    {"Split", {1, 2}, split_input, Arity::kAny, Kind::moves_first},
    {"Squeeze", {1, 2}, squeeze_input, 1, Kind::moves_first},
    {"Tile", 2, plain<tile_input>},
    {"Transpose", 1, transpose_input},
    {"Unsqueeze", {1, 2}, unsqueeze_input, 1, Kind::moves_first},
};

}  // namespace

Tensor constant_of(Attributes& attributes) {
  if (const auto tensor = attributes.find<Tensor>("value")) return *tensor;
  if (const auto number = attributes.find<double>("value_float")) return constant(*number, float32);
  if (const auto numbers = attributes.find<Reals>("value_floats")) return constant(*numbers, float32);
  if (const auto number = attributes.find<int64_t>("value_int")) return constant(*number);
  if (const auto numbers = attributes.find<Integers>("value_ints")) return constant(*numbers);
  fail("a value that is no number");
}

Value unsqueezed(const Value& x, const Integers& axes) {
  if (axes.empty()) return x;
  const int64_t rank = x.rank() + std::ssize(axes);
  if (rank > Shape::kMaxRank) fail("its result would have {} axes, and the most is {}", rank, Shape::kMaxRank);
  std::vector<bool> is_new(rank);
  for (const int64_t given : axes) {
    const int64_t axis = given < 0 ? given + rank : given;
    if (axis < 0 || axis >= rank || is_new[axis]) fail("cannot add the axes {} to {}", list_to_string(axes), x.shape());
    is_new[axis] = true;
  }

  // The new axes are stored where the model has them, and the others keep their order among themselves.
  Order old_positions = plain_order(static_cast<int>(rank));
  std::erase_if(old_positions, [&](int64_t axis) { return is_new[axis]; });
  Order order;
  Extents stored_extents;
  auto next_old = x.order().begin();
  for (int64_t axis = 0; axis < rank; ++axis) {
    stored_extents.push_back(is_new[axis] ? 1 : x.extent(*next_old));
    order.push_back(is_new[axis] ? axis : old_positions[*next_old++]);
  }
  return {reshape_to(x.stored(), stored_extents), order};
}

Value squeezed(const Value& x, const Integers& axes) {
  if (axes.empty()) return x;
  Integers stored_axes;
  for (const int64_t axis : axes) {
    const Extent extent = x.extent(axis);
    if (extent.is_known() && !extent.is(1)) fail("cannot drop the axis {} of {}", axis, x.shape());
    stored_axes.push_back(x.stored_axis(axis));
  }
  return x.with_stored(squeeze(x.stored(), stored_axes), axes);
}

Value concatenated(const Values& values, int64_t axis) {
  if (values.empty()) fail("there is nothing to join");
  const Order order = leading_order(values);
  Tensors tensors;
  for (const Value& value : values) {
    if (value.rank() != std::ssize(order)) fail("cannot join {} to a tensor of rank {}", value.shape(), order.size());
    tensors.push_back(value.in_order(order));
  }
  const Value first(tensors[0], order);
  return first.with_stored(concat(tensors, first.stored_axis(axis)));
}

Values split_into(const Value& x, const Extents& sizes, int64_t axis) {
  const Shape stored_shape = x.stored().shape();
  const int64_t stored_axis = x.stored_axis(axis);
  const Tensors pieces = split(x.stored(), as_tensor(sizes), stored_axis);
  Values results;
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (sizes[i].is(-1)) fail("a piece cannot have the size -1");
    Shape known = stored_shape;
    known.set(stored_axis, known_shape({sizes[i]}).dim(0));
    results.push_back(x.with_stored(with_shape(pieces[i], known)));
  }
  return results;
}

Rows shape_rows() { return kShapeRows; }

}  // namespace tapeflow::onnx
