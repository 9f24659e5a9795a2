// Ops that read or write the elements at given indices, or that find indices.
#include <algorithm>

#include "lib/onnx/load/ops/reduction.hpp"
#include "lib/ops/support/extent_formula.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/order.hpp"

namespace tapeflow::onnx {
namespace {

// The indices as int64, with `extents` added to the negative ones. Those that are out of range stay so.
Tensor from_the_front(const Value& indices, const Tensor& extents) {
  if (!is_integer(indices.dtype())) fail("indices must be integers, not {}", indices.dtype());
  return compute_extent({indices.stored(), extents}, [&] {
    const Tensor wide = cast(indices.tensor(), int64);
    return where((wide < 0) & (wide >= -extents), wide + extents, wide);
  });
}

// For each element of a tensor with these extents, its position along one axis.
Tensor positions_along(const Extents& extents, size_t axis) {
  Extents line(extents.size(), 1);
  line[axis] = extents[axis];
  return expand_to(reshape_to(range(extents[axis].tensor()), line), extents);
}

Value gathered(const Value& x, const Value& given_indices, int64_t axis) {
  const Tensor indices = from_the_front(given_indices, x.extent(axis).tensor());

  // The axes of the indices take the place of the gathered one, in the model's order and in the stored one.
  Order order;
  for (const int64_t old_axis : x.order()) {
    if (old_axis != axis) {
      order.push_back(old_axis < axis ? old_axis : old_axis + indices.rank() - 1);
      continue;
    }
    for (int i = 0; i < indices.rank(); ++i) order.push_back(axis + i);
  }
  return {gather(x.stored(), indices, x.stored_axis(axis)), order};
}

Translation gather_slices(Attributes& attributes) {
  return [axis = attributes.integer("axis", 0)](const Call& call) {
    return gathered(call[0], call[1], call[0].axis(axis));
  };
}

void require_same_rank(const Value& x, const Value& indices) {
  if (indices.rank() != x.rank()) fail("the indices {} must have the rank of {}", indices.shape(), x.shape());
}

Translation gather_elements(Attributes& attributes) {
  return [axis = attributes.integer("axis", 0)](const Call& call) {
    const Value& x = call[0];
    require_same_rank(x, call[1]);
    const Order order = with_axis_last(plain_order(x.rank()), x.axis(axis));
    const Tensor indices = from_the_front(call[1].in_order(order), x.extent(axis).tensor());

    // Along the other axes, the indices may cover only the start of `x`.
    Extents covered = extents_of(indices);
    covered.back() = x.extent(axis);
    const Tensor rows = slice(x.in_order(order), Integers(x.rank(), 0), as_tensor(covered));
    return Value(gather(rows, indices, {.axis = x.rank() - 1, .batch_dims = x.rank() - 1}), order);
  };
}

// Tuples of indices along the last axis, for the axes of `x` after the first `batch_axes`, which they share with `x`.
// The result has indices for those axes too.
Tensor whole_tuples(const Value& x, const Value& indices, int64_t batch_axes) {
  const int64_t length = indices.extent(-1).number();
  if (batch_axes < 0 || batch_axes >= indices.rank() || length > x.rank() - batch_axes) {
    fail("{} with {} batch axes cannot have the indices {}", x.shape(), batch_axes, indices.shape());
  }
  const Extents extents = x.extents();
  const Extents indexed(extents.begin() + batch_axes, extents.begin() + batch_axes + length);
  Extents column = indices.extents();
  column.back() = 1;
  Tensors columns;
  for (int64_t axis = 0; axis < batch_axes; ++axis) columns.push_back(positions_along(column, axis));
  columns.push_back(from_the_front(indices, as_tensor(indexed)));
  return concat(columns, -1);
}

Translation gather_tuples(Attributes& attributes) {
  return [batch_axes = attributes.integer("batch_dims", 0)](const Call& call) -> Value {
    // PyTorch writes a gather along any axis as this, between two transposes.
    if (batch_axes == 0 && call[1].extent(-1).is(1)) {
      const Tensor indices = compute_extent({call[1].stored()}, [&] { return squeeze(call.tensor(1), -1); });
      return gathered(call[0], indices, call[0].axis(0));
    }
    return gather_nd(call.tensor(0), whole_tuples(call[0], call[1], batch_axes));
  };
}

// The last write to a place wins, so this writes the updates in ascending order.
Tensor scatter_maximum(const Tensor& x, const Tensor& tuples, const Tensor& updates) {
  const Tensor numbered = reshape_to(range(size(x, int64)), extents_of(x));
  const Tensor places = reshape(gather_nd(numbered, tuples), {-1});
  const Tensor values = reshape(updates, {-1});
  const Tensor ascending = argsort(values);
  const Tensor written =
      tensor_scatter_nd_update(reshape(x, {-1}), expand_dims(gather(places, ascending), 1), gather(values, ascending));
  return maximum(x, reshape_to(written, extents_of(x)));
}

Tensor scatter_minimum(const Tensor& x, const Tensor& tuples, const Tensor& updates) {
  return in_opposite_order(scatter_maximum(in_opposite_order(x), tuples, in_opposite_order(updates)));
}

using Scatter = Tensor (*)(const Tensor& x, const Tensor& tuples, const Tensor& updates);

Scatter read_reduction(Attributes& attributes) {
  const std::string reduction = attributes.choice("reduction", {"none", "add", "max", "min"});
  if (reduction == "none") return tensor_scatter_nd_update;
  if (reduction == "add") return tensor_scatter_nd_add;
  return reduction == "max" ? scatter_maximum : scatter_minimum;
}

Translation scatter_elements(Attributes& attributes) {
  return [given_axis = attributes.integer("axis", 0), scatter = read_reduction(attributes)](const Call& call) {
    const Value& x = call[0];
    require_same_rank(x, call[1]);
    Tensors columns;
    for (int axis = 0; axis < x.rank(); ++axis) {
      columns.push_back(axis == x.axis(given_axis) ? from_the_front(call[1], x.extent(axis).tensor())
                                                   : positions_along(call[1].extents(), axis));
    }
    return scatter(x.tensor(), stack(columns, -1), call.tensor(2));
  };
}

Translation scatter_tuples(Attributes& attributes) {
  return [scatter = read_reduction(attributes)](const Call& call) {
    return scatter(call.tensor(0), whole_tuples(call[0], call[1], 0), call.tensor(2));
  };
}

// Writes new positions into a cache [batch, ..., positions, ...], from a start of its own for each example.
Translation update_cache(Attributes& attributes) {
  const int64_t axis = attributes.integer("axis", -2);
  const bool is_circular = attributes.choice("mode", {"linear", "circular"}) == "circular";
  return [=](const Call& call) {
    const Value& cache = call[0];
    if (cache.axis(axis) == 0) fail("the axis of the positions cannot be that of the batch");
    Order order = plain_order(cache.rank());
    std::erase(order, cache.axis(axis));
    order.insert(order.begin() + 1, cache.axis(axis));

    const Extents written = {call[1].extent(0), call[1].extent(axis)};
    Tensor positions = positions_along(written, 1);
    if (call.has(2)) positions += expand_dims(call.tensor(2), 1);
    if (is_circular) positions = floormod(positions, cache.extent(axis).tensor());
    const Tensor tuples = stack({positions_along(written, 0), positions}, -1);
    return Value(tensor_scatter_nd_update(cache.in_order(order), tuples, call[1].in_order(order)), order);
  };
}

Translation reverse_sequences(Attributes& attributes) {
  const bool is_time_major = attributes.flag("batch_axis", true);
  if (attributes.flag("time_axis") == is_time_major) fail("the same batch_axis and time_axis");
  return [=](const Call& call) {
    Order order = plain_order(call[0].rank());
    if (is_time_major) std::swap(order[0], order[call[0].axis(1)]);
    const Tensor x = call[0].in_order(order);
    const Tensor times = range(extent_at(x, 1).tensor());
    const Tensor lengths = expand_dims(call.tensor(1), 1);
    return Value(gather(x, where(times < lengths, lengths - 1 - times, times), {.axis = 1, .batch_dims = 1}), order);
  };
}

// The condition may be shorter than the axis.
Translation compress(Attributes& attributes) {
  return [axis = attributes.find<int64_t>("axis")](const Call& call) -> Value {
    if (call[1].rank() != 1) fail("the condition must be a vector, not {}", call[1].shape());
    const Tensor kept = reshape(where(call.tensor(1)), {-1});
    if (!axis) return gather(reshape(call.tensor(0), {-1}), kept);
    return call[0].with_stored(gather(call[0].stored(), kept, call[0].stored_axis(*axis)));
  };
}

Values nonzero(const Call& call) { return Value(where(call.tensor(0)), {1, 0}); }

// Whether each position along a new last axis is the index.
Tensor matches(const Tensor& indices, const Extent& depth) { return expand_dims(indices, -1) == range(depth.tensor()); }

Translation one_hot_values(Attributes& attributes) {
  const int64_t axis = attributes.integer("axis", -1);
  const bool counts_from_the_end = attributes.opset() >= 11;
  return [=](const Call& call) {
    const Extent depth(compute_extent({call[1].stored()}, [&] { return cast(call.tensor(1), int64); }));
    const Tensor indices = cast(call.tensor(0), int64);
    const Tensor values = ensure_shape(call.tensor(2), {2});
    const Tensor is_on = matches(counts_from_the_end ? from_the_front(indices, depth.tensor()) : indices, depth);
    return Value(where(is_on, values(1), values(0)),
                 with_axis_last(plain_order(is_on.rank()), Value(is_on).axis(axis)));
  };
}

// Before opset 13, it works along all axes from the given one on.
Translation hardmax(Attributes& attributes) {
  const bool merges_axes = attributes.opset() < 13;
  const int64_t given_axis = attributes.integer("axis", merges_axes ? 1 : -1);
  return [=](const Call& call) {
    const Value& x = call[0];
    const int64_t axis = x.axis(given_axis);
    const Order order = merges_axes ? plain_order(x.rank()) : with_axis_last(x.order(), axis);
    const Tensor arranged = x.in_order(order);
    const Extents extents = extents_of(arranged);
    const size_t cut = merges_axes ? axis : x.rank() - 1;
    const Extent length = product(extents, cut, extents.size());
    const Tensor largest = argmax(reshape_to(arranged, {product(extents, 0, cut), length}), 1);
    return Value(reshape_to(cast(matches(largest, length), x.dtype()), extents), order);
  };
}

// Returns the distinct elements, where each first appears, each element's place among them, and how often each appears.
Translation distinct_elements(Attributes& attributes) {
  return [is_sorted = attributes.flag("sorted", true)](const Call& call) {
    const Tensor x = reshape(call.tensor(0), {-1});
    auto [distinct, places] = unique(x, int64);
    if (is_sorted) {
      const Tensor ascending = argsort(distinct);
      distinct = gather(distinct, ascending);
      places = gather(cast(argsort(ascending), int64), places);
    }
    const Tensor none = zeros_like(cast(distinct, int64));
    const Tensor backwards = reverse(range(size(x, int64)), 0);
    const Tensor firsts = tensor_scatter_nd_update(none, expand_dims(reverse(places, 0), 1), backwards);
    const Tensor counts = tensor_scatter_nd_add(none, expand_dims(places, 1), ones_like(places));
    return Tensors{gather(x, firsts), firsts, places, counts};
  };
}

constexpr Row kIndexingRows[] = {
    {"Compress", 2, compress},
    {"Gather", 2, gather_slices, 1, Kind::moves_first},
    {"GatherElements", 2, gather_elements},
    {"GatherND", 2, gather_tuples},
    {"Hardmax", 1, hardmax},
    {"NonZero", 1, plain<nonzero>},
    {"OneHot", 3, one_hot_values},
    {"ReverseSequence", 2, reverse_sequences},
    {"Scatter", 3, scatter_elements},
    {"ScatterElements", 3, scatter_elements},
    {"ScatterND", 3, scatter_tuples},
    {"TensorScatter", {2, 3}, update_cache},
    {"Unique", 1, distinct_elements, 4},
};

}  // namespace

Rows indexing_rows() { return kIndexingRows; }

}  // namespace tapeflow::onnx
