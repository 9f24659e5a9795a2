// TensorFlow's ops that move elements, in terms of tapeflow's.
#include <algorithm>
#include <numeric>

#include "lib/graphdef/stored_call.hpp"
#include "lib/io/support/text.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/linalg.hpp"
#include "tapeflow/mirror_pad.hpp"

namespace tapeflow::graphdef {
namespace {

constexpr int kAnyRank = Shape::kMaxRank;

// Gives `result`, and throws unless `x` has the extents, at the latest when the graph runs.
Tensor checking_extents(const Tensor& result, const Tensor& x, const Extents& extents, const std::string& what) {
  const Shape known = known_shape(extents);
  if (!x.shape().is_compatible_with(known)) fail("{} must have the shape {}, but is {}", what, known, describe(x));
  if (known.is_fully_defined() && x.shape().is_fully_defined()) return result;
  return ensure(result, shape(x, int64) == as_tensor(extents), what + " has the wrong shape");
}

// Nothing broadcasts, but a scalar condition chooses all elements, and a vector chooses along the first axis.
TensorList select_elements(const StoredCall& call) {
  const Tensor& chosen = call.input(1);
  const Tensor& other = call.input(2);
  Tensor condition = checking_extents(call.input(0), other, extents_of(chosen), "the last input of Select");
  const int unmatched_axes = condition.rank() <= 1 ? std::max(0, chosen.rank() - condition.rank()) : 0;
  condition =
      checking_extents(condition, condition, extents_without(chosen, unmatched_axes), "the condition of Select");
  for (int i = 0; i < unmatched_axes; ++i) condition = expand_dims(condition, -1);
  return where(condition, chosen, other);
}

TensorList concat_with_axis_first(const StoredCall& call) {
  const Tensor& axis = call.input(0);
  Tensors inputs(call.inputs().begin() + 1, call.inputs().end());
  inputs.push_back(axis);
  return execute_op("ConcatV2", inputs);
}

TensorList gather_rows(const StoredCall& call) {
  call.attr<bool>("validate_indices", true);  // On a CPU, TensorFlow checks the indices whatever this says.
  return gather(call.input(0), call.input(1));
}

TensorList shapes(const StoredCall& call) {
  Tensors results;
  for (const Tensor& x : call.inputs()) results.push_back(shape(x, call.attr<DType>("out_type", int32)));
  return results;
}

TensorList reverse_flagged_axes(const StoredCall& call) {
  const Ints flags = call.ints(1);
  if (std::ssize(flags) != call.input(0).rank()) fail("Reverse needs a flag for each axis, but has {}", flags.size());
  Ints axes;
  for (int axis = 0; axis < std::ssize(flags); ++axis) {
    if (flags[axis] != 0) axes.push_back(axis);
  }
  return reverse(call.input(0), axes);
}

Tensor move_axis(const Tensor& x, int64_t from, int64_t to) {
  if (std::min(from, to) < 0 || std::max(from, to) >= x.rank()) fail("{} has no axis {}", describe(x), from);
  Ints order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transpose(x, order);
}

TensorList reverse_sequences(const StoredCall& call) {
  const auto batch_axis = call.attr<int64_t>("batch_dim", 0);
  const auto time_axis = call.attr<int64_t>("seq_dim");
  if (batch_axis == time_axis) fail("batch_dim and seq_dim are both {}", batch_axis);
  const int64_t time_after_move = time_axis < batch_axis ? time_axis + 1 : time_axis;
  const Tensor x = move_axis(move_axis(call.input_of_rank(0, 2, kAnyRank), batch_axis, 0), time_after_move, 1);

  const Tensor given = cast(call.input_of_rank(1, 1, 1), int64);
  const Tensor lengths = expand_dims(ensure(given, given >= 0, "ReverseSequence: a length is negative"), 1);
  const Tensor steps = range(extent_at(x, 1).tensor());
  const Tensor reversed = gather(x, where(steps < lengths, lengths - 1 - steps, steps), {.axis = 1, .batch_dims = 1});
  return move_axis(move_axis(reversed, 1, time_after_move), 0, batch_axis);
}

TensorList pad_with_mirror(const StoredCall& call) {
  const auto mode = call.attr<std::string>("mode");
  if (mode != "REFLECT" && mode != "SYMMETRIC") fail("the mode {} is neither REFLECT nor SYMMETRIC", io::quote(mode));
  return mirror_pad(call.input(0), call.input(1), mode == "REFLECT" ? MirrorMode::reflect : MirrorMode::symmetric);
}

// The size of a block along each spatial axis, and the amounts before and after each, to pad or to crop.
struct Blocks {
  explicit Blocks(const StoredCall& call)
      : sizes(call.op().ends_with("ND") ? call.ints(1) : Ints(2, call.attr<int64_t>("block_size"))) {
    if (std::ssize(sizes) >= call.input(0).rank() || std::ranges::any_of(sizes, [](int64_t n) { return n < 1; })) {
      fail("{} cannot be cut into blocks of {}", describe(call.input(0)), list_to_string(sizes));
    }
    amounts = call.extents(call.inputs().size() - 1, 2 * std::ssize(sizes));
  }

  int last_axis() const { return static_cast<int>(sizes.size()); }
  int64_t size(int axis) const { return sizes[axis - 1]; }
  const Extent& before(int axis) const { return amounts[2 * int64_t{axis} - 2]; }
  const Extent& after(int axis) const { return amounts[2 * int64_t{axis} - 1]; }

  Ints sizes;
  Extents amounts;
};

Extent divided(const Extent& extent, int64_t divisor, const std::string& what) {
  return Extent(divide_extent(extent.tensor(), divisor, what));
}

// An axis at a time, which keeps the rank low. The position in a block along the first axis ends up outermost.
TensorList space_to_batch(const StoredCall& call) {
  const Blocks blocks(call);
  Tensor x = call.input(0);
  for (int axis = blocks.last_axis(); axis >= 1; --axis) {
    x = pad_axis(x, axis, blocks.before(axis), blocks.after(axis));
    const Extent count = divided(extent_at(x, axis), blocks.size(axis), call.op() + ": a padded extent");
    x = merge_with_next(move_axis(replace_axes(x, axis, 1, {count, blocks.size(axis)}), axis + 1, 0), 0);
  }
  return x;
}

Tensor crop_axis(const Tensor& x, int axis, const Extent& before, const Extent& after) {
  Extents begin(x.rank(), 0);
  Extents size = extents_of(x);
  begin[axis] = before;
  size[axis] = at_least(size[axis] - before - after, 0, "BatchToSpace: a cropped extent");
  return slice(x, as_tensor(begin), as_tensor(size));
}

TensorList batch_to_space(const StoredCall& call) {
  const Blocks blocks(call);
  Tensor x = call.input(0);
  for (int axis = 1; axis <= blocks.last_axis(); ++axis) {
    const Extent batch = divided(extent_at(x, 0), blocks.size(axis), call.op() + ": the batch size");
    x = merge_with_next(move_axis(replace_axes(x, 0, 1, {blocks.size(axis), batch}), 0, axis + 1), axis);
    x = crop_axis(x, axis, blocks.before(axis), blocks.after(axis));
  }
  return x;
}

// The diagonals from `lowest` to `highest` of a matrix, where 0 is the main one. Packed, they are the rows of another
// matrix, highest first, and the shorter ones are padded at one end.
class Band {
 public:
  Band(const StoredCall& call, size_t input) {
    const Ints k = call.inputs().size() > input ? call.ints(input) : Ints{0};
    const auto is_int32 = [](int64_t n) { return std::in_range<int32_t>(n); };
    if (k.empty() || k.size() > 2 || k.front() > k.back() || !std::ranges::all_of(k, is_int32)) {
      fail("k must be one diagonal, or the lowest and the highest, but is {}", list_to_string(k));
    }
    lowest = k.front();
    highest = k.back();

    const std::string align = call.op().ends_with("V3") ? call.attr<std::string>("align", "RIGHT_LEFT") : "LEFT_LEFT";
    if (align != "LEFT_LEFT" && align != "LEFT_RIGHT" && align != "RIGHT_LEFT" && align != "RIGHT_RIGHT") {
      fail("the alignment {} is not LEFT or RIGHT for each side, as in RIGHT_LEFT", io::quote(align));
    }
    pads_upper_in_front_ = align.starts_with("RIGHT");
    pads_lower_in_front_ = align.ends_with("RIGHT");
  }

  int64_t count() const { return highest - lowest + 1; }

  // The length of the longest diagonal.
  Extent length(const Extent& rows, const Extent& columns) const {
    if (lowest == 0 && highest == 0) return min(rows, columns);
    const std::string what = "the length of each diagonal that k asks for";
    const Extent below = at_least(rows + lowest, 1, what);
    const Extent above = at_least(columns - highest, 1, what);
    return min(below + (std::min<int64_t>(highest, 0) - lowest), above + (highest - std::max<int64_t>(lowest, 0)));
  }

  // The last extents of the packed diagonals. A single diagonal is a vector.
  Extents packed_extents(const Extent& length) const {
    return count() == 1 ? Extents{length} : Extents{count(), length};
  }

  // How much padding comes before each of the `diagonals` when it is packed.
  Tensor padding_before(const Tensor& diagonals, const Extent& rows, const Extent& columns) const {
    const Tensor own = minimum(rows.tensor() + minimum(diagonals, 0), columns.tensor() - maximum(diagonals, 0));
    const Tensor is_in_front = ((diagonals >= 0) & pads_upper_in_front_) | ((diagonals <= 0) & pads_lower_in_front_);
    return where(is_in_front, length(rows, columns).tensor() - own, 0);
  }

  int64_t lowest;
  int64_t highest;

 private:
  bool pads_upper_in_front_;
  bool pads_lower_in_front_;
};

TensorList diagonals_of(const StoredCall& call) {
  const Tensor& matrices = call.input_of_rank(0, 2, kAnyRank);
  const Band band(call, 1);
  const Extent rows = extent_at(matrices, -2);
  const Extent columns = extent_at(matrices, -1);
  const Extent length = band.length(rows, columns);

  const Tensor diagonals = expand_dims(range(band.highest, band.lowest - 1, -1, int64), 1);
  const Tensor along = range(length.tensor()) - band.padding_before(diagonals, rows, columns);
  const Tensor row = along - minimum(diagonals, 0);
  const Tensor column = along + maximum(diagonals, 0);
  const Tensor is_inside = (along >= 0) & (row < rows.tensor()) & (column < columns.tensor());

  const Tensor positions = where(is_inside, row * columns.tensor() + column, 0);
  const Tensor found = gather(merge_with_next(matrices, matrices.rank() - 2), positions, -1);
  return reshape_to(where(is_inside, found, call.input_of_rank(2, 0, 0)),
                    extents_without(matrices, 2, band.packed_extents(length)));
}

Tensor with_diagonals(const Tensor& matrices, const Tensor& packed, const Band& band) {
  const Extent rows = extent_at(matrices, -2);
  const Extent columns = extent_at(matrices, -1);
  const Extent length = band.length(rows, columns);
  const Extents expected = extents_without(matrices, 2, band.packed_extents(length));
  const Tensor checked = checking_extents(packed, packed, expected, "the tensor of diagonals");

  const Tensor row = expand_dims(range(rows.tensor()), 1);
  const Tensor column = range(columns.tensor());
  const Tensor diagonals = column - row;
  const Tensor is_inside = (diagonals >= band.lowest) & (diagonals <= band.highest);
  const Tensor along = minimum(row, column) + band.padding_before(diagonals, rows, columns);

  const Tensor positions = where(is_inside, (band.highest - diagonals) * length.tensor() + along, 0);
  const Tensor flat = reshape_to(checked, extents_without(matrices, 2, {length * band.count()}));
  return where(is_inside, gather(flat, positions, -1), matrices);
}

TensorList set_diagonals(const StoredCall& call) {
  return with_diagonals(call.input_of_rank(0, 2, kAnyRank), call.input(1), Band(call, 2));
}

// An extent of -1 is the least that holds the diagonals. If both are -1, the matrices are square.
TensorList matrices_from_diagonals(const StoredCall& call) {
  const Band band(call, 1);
  const int packed_rank = band.count() == 1 ? 1 : 2;
  const Tensor& packed = call.input_of_rank(0, packed_rank, kAnyRank);
  const Extent least_rows = extent_at(packed, -1) - std::min<int64_t>(band.highest, 0);
  const Extent least_columns = extent_at(packed, -1) + std::max<int64_t>(band.lowest, 0);

  const Extent given_rows = at_least(call.extents(2, 1)[0], -1, "num_rows");
  const Extent given_columns = at_least(call.extents(3, 1)[0], -1, "num_cols");
  const Extent rows_are_free = max(0 - given_rows, 0);  // 1 or 0, since the graph may not know which.
  const Extent columns_are_free = max(0 - given_columns, 0);
  const Extent rows = max(given_rows, rows_are_free * max(least_rows, columns_are_free * least_columns));
  const Extent columns = max(given_columns, columns_are_free * max(least_columns, rows_are_free * least_rows));

  const Extents extents = extents_without(packed, packed_rank, {rows, columns});
  return with_diagonals(fill(as_tensor(extents), call.input(4)), packed, band);
}

// Diag and DiagPart pair each axis of the diagonal with one of a second set of axes.
TensorList tensor_from_diagonal(const StoredCall& call) {
  const Tensor& diagonal = call.input_of_rank(0, 1, kAnyRank / 2);
  return reshape_to(linalg::diag(reshape(diagonal, -1)), extents_without(diagonal, 0, extents_of(diagonal)));
}

TensorList diagonal_of_tensor(const StoredCall& call) {
  const Tensor& x = call.input_of_rank(0, 2, kAnyRank);
  const Extents half = extents_without(x, x.rank() / 2);
  const Tensor checked = checking_extents(x, x, extents_without(x, x.rank() / 2, half), "the input of DiagPart");
  const Extent size = std::accumulate(half.begin(), half.end(), Extent(1), std::multiplies<>());
  return reshape_to(linalg::diag_part(reshape_to(checked, {size, size})), half);
}

TensorList scatter_subtract(const StoredCall& call) {
  const Attrs attrs = call.attrs_for(find_op("TensorScatterAdd"));
  return execute_op("TensorScatterAdd", Tensors{call.input(0), call.input(1), 0 - call.input(2)}, attrs);
}

// The result has only the declared extents, and no values that the graph knows, since a run may feed it any others.
// The graph folds integers but not floats, so a shape that has been through float64 is unknown to it.
TensorList default_value(const StoredCall& call) {
  call.find("dtype", AttrKind::type);
  call.find("shape", AttrKind::shape);  // The importer applies it, or the one that the options give.
  return reshape(call.input(0), cast(cast(shape(call.input(0), int64), float64), int64));
}

constexpr Translation kArrayTranslations[] = {
    {"BatchMatrixSetDiag", 2, set_diagonals},
    {"BatchToSpace", 2, batch_to_space},
    {"BatchToSpaceND", 3, batch_to_space},
    {"Concat", Translation::kAnyNumber, concat_with_axis_first},
    {"Diag", 1, tensor_from_diagonal},
    {"DiagPart", 1, diagonal_of_tensor},
    {"Gather", 2, gather_rows},
    {"MatrixDiagPartV2", 3, diagonals_of},
    {"MatrixDiagPartV3", 3, diagonals_of},
    {"MatrixDiagV2", 5, matrices_from_diagonals},
    {"MatrixDiagV3", 5, matrices_from_diagonals},
    {"MatrixSetDiag", 2, set_diagonals},
    {"MatrixSetDiagV2", 3, set_diagonals},
    {"MatrixSetDiagV3", 3, set_diagonals},
    {"MirrorPad", 2, pad_with_mirror},
    {"PlaceholderWithDefault", 1, default_value},
    {"Reverse", 2, reverse_flagged_axes},
    {"ReverseSequence", 2, reverse_sequences},
    {"Select", 3, select_elements},
    {"ShapeN", Translation::kAnyNumber, shapes},
    {"SpaceToBatch", 2, space_to_batch},
    {"SpaceToBatchND", 3, space_to_batch},
    {"TensorScatterSub", 3, scatter_subtract},
};

}  // namespace

std::span<const Translation> array_translations() { return kArrayTranslations; }

}  // namespace tapeflow::graphdef
