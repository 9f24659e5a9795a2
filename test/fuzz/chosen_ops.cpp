#include "test/fuzz/chosen_ops.hpp"

#include <iterator>
#include <vector>

#include "tapeflow/activation.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/cumulative.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/order.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::fuzz {
namespace {

using enum ChosenOp::Takes;

// Ops that join tensors could otherwise double the size with each step.
constexpr int64_t kMostElements = 96;

Tensor flat(const Tensor& x) { return reshape(x, {x.size()}); }
Tensor with_axis(const Tensor& x) { return x.rank() == 0 ? flat(x) : x; }
int axis_of(const Operands& on) { return on.detail % with_axis(on.x).rank(); }

// Sums of small whole numbers are exact in any order, apart from the sign of a zero.
Tensor summable(const Tensor& x) { return is_floating(x.dtype()) ? round(clip_by_value(x, -64, 64)) : x; }
Tensor without_negative_zero(const Tensor& x) { return where(x == 0, zeros_like(x), x); }

Tensor sums(const Operands& on) { return without_negative_zero(reduce_sum(summable(with_axis(on.x)), axis_of(on))); }
Tensor running_sums(const Operands& on) { return without_negative_zero(cumsum(summable(flat(on.x)))); }
Tensor maxima(const Operands& on) { return without_negative_zero(reduce_max(with_axis(on.x), axis_of(on))); }

Tensor product(const Operands& on) {
  const Tensor row = reshape(summable(on.x), {1, on.x.size()});
  return without_negative_zero(matmul(row, summable(conformed(on.y, on.y.dtype(), {on.x.size(), 2}))));
}

// An index may be out of range, unless `detail` says to bring it into range.
Tensor gathered(const Operands& on) {
  const Tensor indices = cast(on.y, on.detail % 2 == 0 ? int32 : int64);
  const bool stays_in_range = on.detail % 8 > 1 && on.x.size() > 0;
  return gather(flat(on.x), stays_in_range ? floormod(indices, on.x.size()) : indices);
}

Tensor integer_quotient(const Operands& on) {
  const Tensor x = cast(on.x, on.detail % 2 == 0 ? int32 : int64);
  const int divisor = 1 + on.detail / 4;
  return on.detail % 4 < 2 ? floordiv(x, divisor) : floormod(x, divisor);
}

constexpr ChosenOp kExactOps[] = {
    {numbers, [](const Operands& on) { return on.x + on.y; }},
    {numbers, [](const Operands& on) { return on.x - on.y; }},
    {numbers, [](const Operands& on) { return on.y - on.x; }},
    {numbers, [](const Operands& on) { return on.x * on.y; }},
    {numbers, [](const Operands& on) { return -on.x; }},
    {numbers, [](const Operands& on) { return abs(on.x); }},
    {numbers, [](const Operands& on) { return sign(on.x); }},
    {numbers, [](const Operands& on) { return square(on.x); }},
    {numbers, [](const Operands& on) { return maximum(on.x, on.y); }},
    {numbers, [](const Operands& on) { return minimum(on.x, on.y); }},
    {numbers, [](const Operands& on) { return nn::relu(on.x); }},
    {numbers, [](const Operands& on) { return nn::relu6(on.x); }},
    {numbers, [](const Operands& on) { return on.x < on.y; }},
    {numbers, [](const Operands& on) { return on.x >= on.y; }},
    {numbers, [](const Operands& on) { return argmax(flat(on.x), 0); }},
    {numbers, sums},
    {numbers, running_sums},
    {numbers, maxima},
    {floating, [](const Operands& on) { return on.x / on.y; }},
    {floating, [](const Operands& on) { return divide_no_nan(on.x, on.y); }},
    {floating, [](const Operands& on) { return floordiv(on.x, on.y); }},
    {floating, [](const Operands& on) { return floormod(on.x, on.y); }},
    {floating, [](const Operands& on) { return sqrt(on.x); }},
    {floating, [](const Operands& on) { return floor(on.x); }},
    {floating, [](const Operands& on) { return round(on.x); }},
    {floating, [](const Operands& on) { return is_nan(on.x); }},
    {floating, [](const Operands& on) { return is_finite(on.x); }},
    {floating, product},
    {booleans, [](const Operands& on) { return on.x & on.y; }},
    {booleans, [](const Operands& on) { return on.x | on.y; }},
    {booleans, [](const Operands& on) { return ~on.x; }},
    {booleans, [](const Operands& on) { return reduce_any(on.x); }},
    {anything, [](const Operands& on) { return on.x == on.y; }},
    {anything, [](const Operands& on) { return on.x != on.y; }},
    {anything, [](const Operands& on) { return cast(on.x, chosen_dtype(on.detail)); }},
    {anything, [](const Operands& on) { return where(cast(on.y, boolean), on.x, on.y); }},
    {anything, [](const Operands& on) { return transpose(on.x); }},
    {anything, [](const Operands& on) { return reverse(with_axis(on.x), {axis_of(on)}); }},
    {anything,
     [](const Operands& on) {
       return concat({flat(on.x), flat(on.y)}, 0);
     }},
    {anything, [](const Operands& on) { return tile(flat(on.x), {on.detail % 3}); }},
    {anything,
     [](const Operands& on) {
       return flat(on.x)(Slice{on.detail % 3, {}, 2});
     }},
    {anything, gathered},
    {anything, integer_quotient},
};

constexpr ChosenOp kRoundingOps[] = {
    {floating, [](const Operands& on) { return exp(on.x); }},
    {floating, [](const Operands& on) { return expm1(on.x); }},
    {floating, [](const Operands& on) { return log(on.x); }},
    {floating, [](const Operands& on) { return log1p(on.x); }},
    {floating, [](const Operands& on) { return pow(on.x, on.y); }},
    {floating, [](const Operands& on) { return sin(on.x); }},
    {floating, [](const Operands& on) { return atan2(on.x, on.y); }},
    {floating, [](const Operands& on) { return tanh(on.x); }},
    {floating, [](const Operands& on) { return erf(on.x); }},
    {floating, [](const Operands& on) { return logaddexp(on.x, on.y); }},
    {floating, [](const Operands& on) { return sigmoid(on.x); }},
    {floating, [](const Operands& on) { return nn::softplus(on.x); }},
    {floating, [](const Operands& on) { return nn::silu(on.x); }},
    {floating, [](const Operands& on) { return nn::gelu(on.x); }},
};

DType dtype_for(ChosenOp::Takes takes, DType given) {
  if (takes == booleans) return boolean;
  if (takes == floating && !is_floating(given)) return float32;
  if (takes == numbers && given == boolean) return int32;
  return given;
}

}  // namespace

Tensor ChosenOp::operator()(const Tensor& x, const Tensor& y, int detail) const {
  const DType dtype = dtype_for(takes, x.dtype());
  const Shape shape = x.size() > kMostElements ? Shape{kMostElements} : x.shape();
  return apply(
      {.x = conformed(x, dtype, shape), .y = conformed(y, dtype, y.rank() == 0 ? Shape() : shape), .detail = detail});
}

std::span<const ChosenOp> exact_ops() { return kExactOps; }
std::span<const ChosenOp> rounding_ops() { return kRoundingOps; }

DType chosen_dtype(int choice) { return detail::kDTypeTable[choice % std::size(detail::kDTypeTable)].dtype; }

Tensor conformed(const Tensor& x, DType dtype, const Shape& shape) {
  if (x.shape() == shape) return cast(x, dtype);
  if (x.size() == 0) return zeros(shape, dtype);
  std::vector<int64_t> positions(shape.num_elements());
  for (int64_t i = 0; i < std::ssize(positions); ++i) positions[i] = i % x.size();
  return cast(gather(flat(x), constant(positions, shape)), dtype);
}

}  // namespace tapeflow::fuzz
