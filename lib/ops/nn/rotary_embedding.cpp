// Rotary positions, written with other ops.
#include <cmath>

#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/folding.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/nn/attention.hpp"

namespace tapeflow::nn {
namespace {

constexpr std::string_view kName = "rotary_embedding";

int64_t checked_width(const Tensor& x, const RotaryOptions& options) {
  if (x.rank() < 2 || x.shape().dim(-1) == kUnknown) {
    fail("{}: x must be [..., length, depth] with a known depth, not {}", kName, x.shape());
  }
  const int64_t depth = x.shape()[-1];
  const int64_t width = options.width.value_or(depth);
  if (width < 0 || width > depth || width % 2 != 0) {
    fail("{}: cannot turn {} of the {} features in pairs; set .width to an even number of them", kName, width, depth);
  }
  return width;
}

Tensor consecutive_positions(const Tensor& x, const Tensor& offset) {
  Tensor from_zero = cast(range(extent_of(x, -2)), float64);
  if (!offset.defined()) return from_zero;
  const bool is_one_number = offset.rank() == 0 || offset.shape().is_compatible_with({1});
  if (!is_one_number || !kIndex.contains(offset.dtype())) {
    fail("{}: the offset must be one integer, not {}{}; give other positions as .positions", kName, offset.dtype(),
         offset.shape());
  }
  return from_zero + cast(reshape(offset, Shape()), float64);
}

// Ranks in between are refused, since [batch, length] would broadcast along the heads.
void check_positions(const Shape& positions, const Shape& x) {
  const Shape rows = sub_shape(x, 0, x.rank() - 1);
  bool fit = (positions.rank() == 1 || positions.rank() == rows.rank()) && !differ(positions.dim(-1), rows.dim(-1));
  for (int axis = 0; fit && axis < positions.rank() - 1; ++axis) {
    fit = positions.dim(axis) == 1 || !differ(positions.dim(axis), rows.dim(axis));
  }
  if (fit) return;
  fail("{}: for x {} the positions must be {} or {}, with 1 along leading axes that share them, not {}", kName, x,
       Shape{rows.dim(-1)}, rows, positions);
}

// The position of each row of `x` in float64, as [..., length, 1].
Tensor positions_of_rows(const Tensor& x, const RotaryOptions& options) {
  const Tensor& given = options.positions;
  if (!given.defined()) return expand_dims(consecutive_positions(x, options.offset.tensor()), -1);
  if (options.offset.tensor().defined()) fail("{}: give either .positions or .offset, not both", kName);
  if (given.dtype() == boolean) fail("{}: the positions must be numbers, not bool", kName);
  check_positions(given.shape(), x.shape());

  // The reshape also checks a length that was unknown.
  Tensors extents = extents_between(given, 0, given.rank() - 1);
  extents.insert(extents.end(), {extent_of(x, -2), scalar(1, int64)});
  return reshape_to_extents(cast(given, float64), extents);
}

Tensor frequencies(int64_t pairs, double base) {
  if (!(base > 0) || std::isinf(base)) fail("{}: the base is {}, but must be positive and finite", kName, base);
  std::vector<double> of_pairs(pairs);
  for (int64_t i = 0; i < pairs; ++i)
    of_pairs[i] = std::pow(base, -static_cast<double>(i) / static_cast<double>(pairs));
  return constant(of_pairs);
}

}  // namespace

Tensor rotary_embedding(const Tensor& x, const RotaryOptions& options) {
  require_floating(kName, x);
  const int64_t width = checked_width(x, options);
  const int64_t pairs = width / 2;
  // In float32, an angle of 1e5 would be off by up to 0.004.
  const Tensor angles = positions_of_rows(x, options) * frequencies(pairs, options.base);
  const Tensor cosines = cast(cos(angles), x.dtype());
  const Tensor sines = cast(sin(angles), x.dtype());

  const Tensor first = x(ellipsis, options.interleaved ? Slice{0, width, 2} : Slice{0, pairs});
  const Tensor second = x(ellipsis, options.interleaved ? Slice{1, width, 2} : Slice{pairs, width});
  Tensors parts = {first * cosines - second * sines, first * sines + second * cosines};
  if (options.interleaved) parts = {merge_axes(stack(parts, -1), x.rank() - 1, x.rank() + 1)};
  if (width < x.shape()[-1]) parts.push_back(x(ellipsis, Slice{width}));
  // The reshape throws if positions of unknown extents turn out to be more than the rows.
  return reshape_to_extents(concat(parts, -1), extents_between(x, 0));
}

}  // namespace tapeflow::nn
