// TensorFlow's arithmetic and random ops, in terms of tapeflow's.
#include <cmath>
#include <numbers>

#include "lib/graphdef/stored_call.hpp"
#include "lib/graphdef/values.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/linalg.hpp"
#include "tapeflow/random.hpp"

namespace tapeflow::graphdef {
namespace {

TensorList divide_toward_zero(const StoredCall& call) {
  const Tensor quotient = run_op("RealDiv", call.inputs());
  return is_floating(quotient.dtype()) ? where(quotient < 0, ceil(quotient), floor(quotient)) : quotient;
}

// The remainder that has the sign of the dividend, as in C.
TensorList remainder_toward_zero(const StoredCall& call) {
  const Tensor& x = call.input(0);
  const Tensor& y = call.input(1);
  if (!is_floating(x.dtype())) return x - run_op("RealDiv", {x, y}) * y;
  return floormod(x, where(x < 0, -abs(y), abs(y)));
}

// These three give 0 where one operand is 0, whatever the other is. The gradient of that operand stays finite there.
TensorList multiply_no_nan(const StoredCall& call) {
  const Tensor& y = call.input(1);
  return where((y == 0) & ~is_finite(call.input(0)), 0, call.input(0)) * y;
}

TensorList divide_unless_zero(const StoredCall& call) {
  const Tensor& x = call.input(0);
  const Tensor& y = call.input(1);
  return where((x == 0) & ((y == 0) | is_nan(y)), 0, x / y);
}

TensorList multiply_by_log1p(const StoredCall& call) {
  const Tensor& x = call.input(0);
  const Tensor logarithm = log1p(call.input(1));
  return where((x == 0) & ~is_finite(logarithm), 0, x * logarithm);
}

TensorList is_near(const StoredCall& call) {
  return abs(call.input(0) - call.input(1)) < call.attr<double>("tolerance", 1e-5);
}

TensorList multiply_in_output_type(const StoredCall& call) {
  const auto dtype = call.attr<DType>("Tout");
  const Tensors factors = {cast(call.input(0), dtype), cast(call.input(1), dtype)};
  return execute_op("BatchMatMulV2", factors, call.attrs_for(find_op("BatchMatMulV2")));
}

TensorList cross_product(const StoredCall& call) { return linalg::cross(call.input(0), call.input(1)); }

TensorList top_k_as_attr(const StoredCall& call) {
  const Tensors inputs = {call.input(0), Extent(call.attr<int64_t>("k")).tensor()};
  return execute_op("TopKV2", inputs, {{"sorted", call.attr<bool>("sorted", true)}});
}

TensorList evenly_spaced(const StoredCall& call) {
  const Tensor& start = call.input_of_rank(0, 0, 0);
  const Tensor& stop = call.input_of_rank(1, 0, 0);
  const Extent count = at_least(call.extents(2, 1)[0], 1, "LinSpace: the number of values");
  const Tensor fractions = cast(range(count.tensor()), start.dtype()) / cast(max(count - 1, 1).tensor(), start.dtype());
  return start * (1 - fractions) + stop * fractions;
}

TensorList broadcast_shapes(const StoredCall& call) {
  const Tensor& a = call.input_of_rank(0, 1, 1);
  const Tensor& b = call.input_of_rank(1, 1, 1);
  const Extent rank = max(extent_at(a, 0), extent_at(b, 0));
  const auto with_leading_ones = [&](const Tensor& x) { return pad_axis(x - 1, 0, rank - extent_at(x, 0), 0) + 1; };
  const Tensor first = with_leading_ones(a);
  const Tensor second = with_leading_ones(b);
  return ensure(where(first == 1, second, first), (first == second) | (first == 1) | (second == 1),
                "BroadcastArgs: the shapes do not broadcast");
}

bool casts_to_half(const StoredCall& call) {
  return call.type_code("DstT") == kFloat16Code || call.type_code("DstT") == kBfloat16Code;
}

// Gives the nearest 16-bit float, as a float32. The gradient passes unchanged, as through any cast.
TensorList round_to_half(const StoredCall& call) {
  if (call.attr<bool>("Truncate", false)) fail("a cast to a 16-bit float can only round, and Truncate is set");
  const bool is_float16 = call.type_code("DstT") == kFloat16Code;
  const int fraction_bits = is_float16 ? 10 : 7;
  const int highest_exponent = is_float16 ? 15 : 127;

  // The logarithm can be wrong only beside a power of 2, to which either spacing rounds.
  const Tensor x = cast(call.input(0), float64);
  const Tensor exponent = maximum(floor(log(abs(stop_gradient(x))) / std::numbers::ln2), 1 - highest_exponent);
  const Tensor spacing = pow(2, exponent - fraction_bits);
  const Tensor nearest = round(x / spacing) * spacing;
  const Tensor rounded = where(abs(nearest) < std::ldexp(2, highest_exponent), nearest, nearest * INFINITY);
  return cast(x + stop_gradient(where(is_finite(x), rounded - x, 0)), float32);
}

// A seed does no harm on a side that is not taken, as with dropout behind a switch for training.
TensorList draw(const StoredCall& call) {
  constexpr const char* kProblem =
      "it has a seed, and tapeflow cannot draw the same numbers as TensorFlow; name it in .inputs to feed them";
  const auto seed = call.attr<int64_t>("seed", 0);
  const auto second_seed = call.attr<int64_t>("seed2", 0);
  const bool has_seed = seed != 0 || second_seed != 0;
  if (has_seed && !call.guard().defined()) fail("{}", kProblem);

  const auto dtype = call.attr<DType>("dtype");
  const Tensor drawn = call.op() == "RandomUniform" ? random::uniform(call.input(0), {.dtype = dtype})
                                                    : random::normal(call.input(0), {.dtype = dtype});
  return has_seed ? ensure(drawn, ~call.guard(), call.op() + ": " + kProblem) : drawn;
}

constexpr Translation kMathTranslations[] = {
    {"ApproximateEqual", 2, is_near},
    {"BatchMatMulV3", 2, multiply_in_output_type},
    {"BroadcastArgs", 2, broadcast_shapes},
    {"Cast", 1, round_to_half, casts_to_half},
    {"Cross", 2, cross_product},
    {"LinSpace", 3, evenly_spaced},
    {"Mod", 2, remainder_toward_zero},
    {"MulNoNan", 2, multiply_no_nan},
    {"RandomStandardNormal", 1, draw},
    {"RandomUniform", 1, draw},
    {.op = "TopK", .num_inputs = 1, .translate = top_k_as_attr, .second_output = "indices"},
    {"TruncateDiv", 2, divide_toward_zero},
    {"TruncateMod", 2, remainder_toward_zero},
    {"Xdivy", 2, divide_unless_zero},
    {"Xlog1py", 2, multiply_by_log1p},
};

}  // namespace

std::span<const Translation> math_translations() { return kMathTranslations; }

}  // namespace tapeflow::graphdef
